"""Reports of the made-up diagnoses in tests/collector/report, and the schema's check."""

import json
import subprocess

import jsonschema

from harness.paths import BUILD, ROOT

PRINTER = BUILD / "tests/print_sample_report"
SAMPLES = [
    "healthy",
    "mismatch",
    "framework",
    "missing",
    "deadlock",
    "pipeline",
    "crowded",
    "stuck",
    "slow",
    "bare",
]

# What a job might name a function or write to its log.
MARKUP = "</script><!--<img src=x onerror=window.ran=1>{{text}}&amp;"
AWKWARD = f'{MARKUP}"\\\n\r\x1b[2J\x1b]0;x\x07\x7f\x9b\u202e\u2028 日本語'
INVALID_UTF8 = b"\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82"


def sample_report(form, *arguments, ranks=4, text=""):
    """Decodes strictly, so every use checks that the report is valid UTF-8."""
    command = [PRINTER, form, str(ranks), text, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode()


def _closed(schema):
    """The published schema allows new keys. This one fails on any that it does not describe."""
    if isinstance(schema, list):
        return [_closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(part) for key, part in schema.items()}
    if "$ref" in closed or "properties" in closed:
        closed["unevaluatedProperties"] = False
    for definition in closed.get("$defs", {}).values():  # Others extend them.
        definition.pop("unevaluatedProperties", None)
    return closed


def check_schema(report):
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    jsonschema.Draft202012Validator(_closed(schema)).validate(report)
