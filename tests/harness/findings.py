"""What a healthy job's report may not hold."""

SLOWDOWNS = ("STRAGGLER", "SLOW_STAGE", "UNEVEN_WORK", "SLOW_LINK")


def findings_but_slowdowns(report):
    """A busy machine can really slow any rank or link."""
    return [finding for finding in report["findings"] if finding["code"] not in SLOWDOWNS]


def problems(report):
    """Of those, the warnings and errors."""
    return [finding for finding in findings_but_slowdowns(report) if finding["severity"] != "info"]
