import pytest

from scenarios.running import Verdict, finding, wait_for_exits, waits


def test_ranks_in_destroy_wait_for_the_one_that_never_calls_it(job):
    job.launch("NeverDestroys", culprit=1)
    report = job.expect(Verdict("missing", [1], "TEARDOWN_INCOMPLETE"))
    assert waits(report) == {(0, 1), (2, 1), (3, 1)}


def test_shrink_waits_for_a_survivor_and_not_for_the_excluded_rank(job):
    job.launch("FaultyShrink", "absent", culprit=1)
    job.expect(Verdict("init", [1], "INIT_INCOMPLETE"))


def test_shrinks_that_exclude_different_ranks(job):
    job.launch("FaultyShrink", ranks=5, culprit=2)
    report = job.expect(Verdict("mismatch", [2], "SHRINK_MISMATCH"))
    assert "excluding rank 0 on rank 2" in report["verdict"]["summary"]


def outlive_a_rank(job, how, culprit):
    """Until the others recover, the dead rank is rightly the culprit."""
    guilty = [3] if culprit is None else [culprit, 3]
    processes = job.launch("OutlivesARank", how, culprit=culprit, guilty=guilty)
    wait_for_exits(processes[3:])
    job.expect_live(Verdict("crashed", [3]))
    job.open("recover")
    return processes


@pytest.mark.parametrize("how", ["shrink", "rebuild"])
def test_death_that_was_recovered_from_does_not_hide_a_later_hang(job, how):
    outlive_a_rank(job, how, culprit=1)
    died = finding(job.expect(Verdict("missing", [1], "RANK_MISSING", index=11)), "RANK_CRASHED")
    assert (died["severity"], died["ranks"]) == ("warning", [3])


@pytest.mark.parametrize("how", ["shrink", "rebuild"])
def test_job_that_recovers_and_finishes_is_healthy(job, how):
    wait_for_exits(outlive_a_rank(job, how, culprit=None))
    assert finding(job.expect_now(Verdict("healthy", [])), "RANK_CRASHED")["ranks"] == [3]


def test_cycle_of_pair_creations(job):
    job.launch("RingOfPairs", ranks=3)
    report = job.expect(Verdict("deadlock", [], "INIT_INCOMPLETE"))
    assert {waiting for waiting, _ in waits(report)} == {0, 1, 2}


def test_bystander_is_not_blamed_for_a_pair_that_it_is_no_part_of(job):
    job.launch("PairsAndABystander")
    report = job.expect(Verdict("init", [], "INIT_INCOMPLETE"))
    assert "every node" not in report["verdict"]["next_step"]


def make_a_pair_after_a_death(job, rank_1):
    processes = job.launch("PlannedPairAfterADeath", rank_1, guilty=[3])
    wait_for_exits(processes[3:])
    job.expect_live(Verdict("crashed", [3]))
    job.open("recover")
    return processes


def test_new_subgroup_is_no_recovery_while_a_rank_still_waits_for_the_dead(job):
    make_a_pair_after_a_death(job, "waits")
    job.wait_for_output("at hang", times=2)
    job.expect(Verdict("crashed", [3]))


def test_recovery_may_drop_a_live_rank_too(job):
    wait_for_exits(make_a_pair_after_a_death(job, "leaves"))
    assert finding(job.expect_now(Verdict("healthy", [])), "RANK_CRASHED")["ranks"] == [3]


def test_lone_shrink_is_no_recovery_once_all_are_killed(job):
    job.launch("LoneShrink", culprit=1)
    job.expect(Verdict("deadlock", [1]))
