"""Jobs with no fault."""

import re
import time

import pytest

pytestmark = pytest.mark.suite("torch")


def assert_healthy(report):
    assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("healthy", [])
    assert [finding for finding in report["findings"] if finding["severity"] == "error"] == []


def counts(report, size):
    """Each rank's collectives on the communicators of this size."""
    totals = {}
    for communicator in report["communicators"]:
        for member in communicator["members"] if communicator["size"] == size else ():
            totals[member["rank"]] = totals.get(member["rank"], 0) + member["collectives"]
    return totals


def calls_made(job):
    lines = re.findall(r"rank (\d+) made (\d+) calls", job.output())
    return {int(rank): int(calls) for rank, calls in lines}


def test_ddp_is_healthy_and_counted_and_only_its_ranks_leave_segments(torchrun):
    job = torchrun("healthy_ddp", "finish", ranks=2)
    job.watch_healthy()
    job.wait_for_success()
    report = job.collect()
    assert_healthy(report)
    assert counts(report, 2) == calls_made(job)
    assert calls_made(job)[0] > 30  # Ten steps of three, and DDP's own at the start.
    assert [rank["state"] for rank in report["ranks"]] == ["exited", "exited"]
    assert len([file for file in job.segments.iterdir() if file.stat().st_size]) == 2


def test_fsdp2_with_eager_init_a_split_and_a_graph_is_healthy_and_counted(torchrun):
    job = torchrun("healthy_fsdp", ranks=3)
    job.watch_healthy()
    job.wait_for_success()
    report = job.collect()
    assert_healthy(report)
    assert counts(report, 3) == calls_made(job)
    assert counts(report, 2) == {0: 4, 1: 4}  # A broadcast and three replays.


def test_a_moving_job_is_healthy_and_has_no_culprit_when_killed(torchrun):
    job = torchrun("healthy_ddp", "endless", ranks=2)
    job.watch_healthy(stall_after=0.5)
    job.wait_for_faulty_step()
    for _ in range(10):
        job.wait_for_verdict("healthy", stall_after=0.5)
        time.sleep(0.1)
    job.kill()
    assert job.collect()["verdict"]["culprits"] == []


def test_ranks_that_pause_with_nothing_pending_are_idle(torchrun):
    job = torchrun("same_calls", ranks=2)
    job.watch_healthy()
    job.wait_for_output("got the last result", times=2)
    job.wait_for_verdict("idle")
    # PyTorch's watchdog goes on polling an idle communicator, which must not look like work.
    job.wait_for_output("has been idle for a while", times=2)
    assert job.collect()["verdict"]["kind"] == "idle"
    job.verdicts_live_and_killed("idle", [])


def test_no_segments_is_explained(torchrun):
    job = torchrun("same_calls", ranks=1, LD_PRELOAD=None)
    job.wait_for_output("got the last result")
    result = job.run_collector("--node")
    assert result.returncode == 2
    for reason in ("preload", "user", "container", "static"):
        assert reason in result.stderr.lower()
