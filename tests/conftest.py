import os
import signal

import pytest


def pytest_configure():
    """Programs under test would inherit signals that nohup or a background shell ignores."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike ignoring, a handler ends at exec.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skipped test fails: it means that set-up missed something."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter, config):
    """scripts/test repeats these after the last suite, since a long log often loses its middle."""
    if hasattr(config, "workerinput"):  # xdist's controller has every worker's reports.
        return
    with open(os.environ.get("NCCLSPY_TEST_FAILURES", os.devnull), "a") as failures:
        for report in terminalreporter.getreports("failed"):
            crash = getattr(report.longrepr, "reprcrash", report.longrepr)
            print(f"{report.nodeid} failed at {str(crash)[:1500]}", file=failures)
