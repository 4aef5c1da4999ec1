import json

import pytest

from harness.logs import diagnose, timeouts, traceback

MESSAGE = 'KeyError: "caf\xe9 \U0001f600" in C:\\data\\'
RECORDS = {
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}),
    "cloudwatch": lambda line: json.dumps({"time": 1, "message": line, "id": 2}, indent=4),
}


@pytest.mark.parametrize("record", RECORDS)
def test_a_wrapped_message_keeps_its_characters(record):
    lines = [*traceback(MESSAGE, 1), *timeouts([0, 2])]
    report = diagnose("-", stdin="\n".join(map(RECORDS[record], lines)).encode())
    assert any(MESSAGE in finding["message"] for finding in report["findings"])
