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


def test_a_record_with_an_invalid_byte_beside_an_escape_is_still_unwrapped():
    lines = [*traceback('KeyError: "caf?"', 1), *timeouts([0, 2])]
    log = "\n".join(map(RECORDS["docker"], lines)).encode().replace(b"caf?", b"caf\xe9")
    [finding] = [f for f in diagnose("-", stdin=log)["findings"] if "KeyError" in f["message"]]
    assert finding["ranks"] == [1]
    assert 'KeyError: "caf' in finding["message"]
