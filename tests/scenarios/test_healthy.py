import re

import pytest

from scenarios.running import PATIENT, STALL_AFTER, Verdict, assert_no_fault, finding, location


def collectives(report):
    return [m["collectives"] for comm in report["communicators"][:1] for m in comm["members"]]


def test_counts_equal_the_calls_made(job):
    job.launch("CountedCalls")
    assert collectives(job.ends_healthy()) == [41] * 4


@pytest.mark.parametrize("env", [{}, {"NCCLSPY_GPU_PROGRESS": 1}], ids=["plain", "GPU progress"])
def test_running_job_is_healthy_at_every_sample(job, env):
    job.launch("SteadyTraining", env=env)
    job.wait_until(lambda report: len(report["ranks"]) > 0)
    job.stays_healthy()
    assert_no_fault(job.collect(stall_after=PATIENT))
    job.open("stop")
    job.ends_healthy()


@pytest.mark.parametrize(
    ("name", "ranks", "may_warn"),
    [
        ("DifferentLines", 3, True),
        ("PipelineStages", 6, False),
        ("FourKindsOfParallelism", 16, False),
        ("UnevenAllToAll", 4, False),
        ("CustomReduction", 3, False),
        ("EqualBytesOtherType", 3, True),
    ],
)
def test_odd_but_correct_job(job, name, ranks, may_warn):
    job.launch(name, ranks=ranks)
    job.ends_healthy(may_warn)


def test_waiting_for_rank_zero_is_a_fault_only_beyond_stall_after_and_only_while_it_lasts(job):
    job.launch("RankZeroFirst", guilty=[0])
    for work in ("download", "checkpoint"):
        job.wait_for_output(f"at {work}")
        job.expect_live(Verdict("missing", [0]))
        assert_no_fault(job.collect(stall_after=PATIENT))
        job.open(work)
    job.ends_healthy()


def test_host_far_ahead_of_moving_ranks(job):
    job.launch("HostRunsAhead", ranks=3)
    job.wait_for_output("at hurry")
    job.stays_healthy()
    # Rank 0 has waited for longer than --stall-after, but the others have not been quiet.
    report = job.wait_until(lambda report: report["verdict"]["kind"] == "healthy")
    assert_no_fault(report)
    assert collectives(report)[0] - collectives(report)[1] > 1000


@pytest.mark.parametrize("env", [{}, {"NCCLSPY_GPU_PROGRESS": 1}], ids=["plain", "GPU progress"])
def test_ranks_that_all_pause_are_idle(job, env):
    job.launch("AllPause", env=env)
    job.wait_for_output("at resume", times=4)
    job.expect_live(Verdict("idle", []))
    assert_no_fault(job.collect(stall_after=STALL_AFTER), kinds=["idle"])
    job.open("resume")
    job.ends_healthy()


def test_straggler_is_a_warning_with_its_delay_and_site(job):
    job.launch("Straggler", culprit=2, guilty=[])
    straggler = finding(job.ends_healthy(may_warn=True), "STRAGGLER")
    assert (straggler["severity"], straggler["ranks"]) == ("warning", [2])
    assert re.search(r"\d m?s\b", straggler["message"])
    assert "{}:{}".format(*location("late")) in straggler["message"]
