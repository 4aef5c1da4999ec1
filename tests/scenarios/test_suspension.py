"""Ctrl-Z, `scontrol suspend` and pauses of a whole host: time in which no rank could run."""

import signal
import time

import pytest

from scenarios.running import PATIENT, Verdict, all_have_issued, assert_no_fault, wait_for_exits


def send(ranks, *signals):
    for number in signals:
        for rank in ranks:
            rank.send_signal(number)


@pytest.fixture
def training(job):
    ranks = job.launch("SteadyTraining")
    job.wait_until(all_have_issued(100, ranks=4), stall_after=PATIENT)
    return ranks


def test_suspended_job_is_idle_and_then_goes_on(job, training):
    send(training, signal.SIGSTOP)
    time.sleep(1.5)
    report = job.collect(stall_after=1)
    assert_no_fault(report, kinds=("idle",))
    assert "suspended" in report["verdict"]["summary"]
    send(training, signal.SIGCONT)
    job.open("stop")
    job.ends_healthy()


def test_suspended_job_that_resumes_to_be_killed_has_no_culprit(job, training):
    send(training, signal.SIGSTOP)
    time.sleep(1.5)
    send(training, signal.SIGTERM, signal.SIGCONT)  # As the shell's `kill %1` does.
    wait_for_exits(training)
    assert job.collect(stall_after=1)["verdict"]["culprits"] == []


def test_crash_soon_after_a_pause_of_the_host(job):
    ranks = job.launch("RankStops", "hang", culprit=3)
    job.wait_for_output("at hang")
    job.wait_until(all_have_issued(21, ranks=3), stall_after=PATIENT)
    send(ranks, signal.SIGSTOP)  # In these orders, no rank's pause is shorter than the culprit's.
    time.sleep(0.5)
    send(ranks[::-1], signal.SIGCONT)
    time.sleep(0.1)
    ranks[3].kill()
    time.sleep(2.5)  # No launcher records the deaths, so the lead must be well above the pause.
    job.kill()
    # On a busy machine all this can take so long that the death would pass for the end of a hang.
    assert Verdict("crashed", [3]).fits(job.collect(stall_after=PATIENT)), job.text()
