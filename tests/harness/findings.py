"""What a healthy job's report may not hold."""


def findings_but_stragglers(report):
    """A busy machine can really make any rank a straggler."""
    return [finding for finding in report["findings"] if finding["code"] != "STRAGGLER"]


def problems(report):
    """Of those, the warnings and errors."""
    return [finding for finding in findings_but_stragglers(report) if finding["severity"] != "info"]
