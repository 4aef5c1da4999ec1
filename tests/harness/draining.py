"""The recipe for draining hosts, as the documentation gives it."""

import json
import re
import subprocess

from harness.paths import ROOT


def hosts_to_drain(report):
    manual = (ROOT / "docs/commands.md").read_text()
    [recipe] = re.findall(r"cat > drain.jq <<'END'\n(.*?)\nEND\n", manual, re.DOTALL)
    command = ["jq", "-r", recipe]
    return subprocess.check_output(command, input=json.dumps(report), text=True).split()
