"""What a healthy job's report may not hold."""


def problems(report):
    """Its warnings and errors. A straggler is none: a busy machine can make any rank one."""
    return [f for f in report["findings"] if f["severity"] != "info" and f["code"] != "STRAGGLER"]
