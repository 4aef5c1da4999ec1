"""The harness must catch a wrong report on the way to the right one, and only that."""

import pytest

from harness import WrongBlame
from scenarios.running import Verdict


def test_naming_a_rank_that_is_not_guilty_fails_any_wait(job):
    job.launch("RankIsStopped", culprit=2, guilty=[1])
    with pytest.raises(WrongBlame, match="Rank 2 has not issued"):
        job.wait_for_output("text that never comes")


def test_a_wrong_mismatch_is_never_put_down_to_load(job):
    job.launch("ChangedArgument", "count", culprit=2, guilty=[])
    with pytest.raises(WrongBlame, match="Rank 2 diverged"):
        job.expect_live(Verdict("mismatch", [1]))


def test_a_fault_that_names_nobody_fails_a_healthy_job(job):
    job.launch("FirstCallsDiffer", ranks=2)
    with pytest.raises(WrongBlame, match="mismatch"):
        job.ends_healthy()


def test_a_rank_that_really_keeps_the_others_waiting_may_be_named(job):
    job.launch("RankComputes", culprit=1, guilty=[])
    job.wait_until(lambda report: report["ranks"])
    job.wait_for(lambda: job.collect(stall_after=0.3)["verdict"]["culprits"] == [1], "the delay")
    job.open("computed")
    job.ends_healthy()
