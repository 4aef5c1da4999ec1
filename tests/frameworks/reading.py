"""Reads reports as their user would."""

import json
import re


def prose(text):
    return " ".join(text.replace("ncclspy:", "").split())


def prose_of_page(html):
    """What the HTML page shows as its verdict."""
    job = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', html, re.S).group(1))["jobs"][0]
    sides = job.get("sides", {"rows": []})["rows"]
    parts = [job["summary"], job.get("sharedPath", "")]
    parts += [side[key] for side in sides for key in ("ranks", "site", "call", "note")]
    parts += [reason["text"] for reason in job["reasons"]["rows"]]
    return prose(" ".join([*parts, "Next:", job["next"]]))


def without_what_varies(text):
    """A text report without its job's id, host, pids, times and folders, or their padding."""
    for pattern, stand_in in [
        (r"job \S+,", "job ID,"),
        (r"\(host .*?\)", "(PROCESS)"),
        (r'File ".*/', 'File "'),
        (r"(?<=\s)[-+]?[\d.]+ [nmu]?s\b", "TIME"),
        (r"(?<=\S) {2,}", "  "),
    ]:
        text = re.sub(pattern, stand_in, text)
    return text
