"""Jobs that tempt an analysis to cry wolf, or to blame the rank that merely looks odd."""

import pytest

from harness.gpus import require_gpus
from scenarios.running import (
    STALL_AFTER,
    Verdict,
    assert_no_fault,
    wait_for_exits,
)

SMALL_SEGMENT = {"NCCLSPY_SEGMENT_SIZE": 256 << 10}

# Each has a rank other than 2 do something unusual and harmless.
ODDITIES = [
    ("JoinedRankMirrorsCalls", {}),
    ("PlannedShrink", {}),
    ("RecoversWithNewCommunicator", {}),
    ("BackgroundThread", {}),
    ("HandledError", {}),
    ("ManyCommunicators", SMALL_SEGMENT),
]
for_each_oddity = pytest.mark.parametrize(("name", "env"), ODDITIES, ids=[o[0] for o in ODDITIES])


@for_each_oddity
def test_oddity_alone_is_no_fault(job, name, env):
    job.launch(name, env=env)
    job.ends_healthy(may_warn=True)


@for_each_oddity
def test_oddity_does_not_take_the_blame_for_a_later_hang(job, name, env):
    job.launch(name, culprit=2, env=env)
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [2], "RANK_MISSING"))


@pytest.mark.parametrize("name", ["EndsWithAbort", "GraphOnSomeRanks"])
def test_unusual_but_correct_job(job, name):
    job.launch(name)
    job.ends_healthy(may_warn=name == "GraphOnSomeRanks")


@pytest.mark.parametrize(("seen_by", "progress"), [("watchdog", 0), ("markers", 1)])
def test_queue_that_outlasts_stall_after_but_moves_is_no_stall(job, seen_by, progress):
    job.launch("LongQueue", seen_by, ranks=2, env={"NCCLSPY_GPU_PROGRESS": progress})
    job.ends_healthy(stall_after=1.5)  # The queue takes 3 s, in steps of 0.1 s.


def test_ranks_that_finish_before_rank_zero(job):
    ranks = job.launch("RankZeroStaysBehind")
    wait_for_exits(ranks[1:])
    job.outlast_stall_after()
    assert_no_fault(job.collect(stall_after=STALL_AFTER), kinds=["healthy", "idle"])
    job.open("saved")
    job.ends_healthy()


def test_one_rank_fails_after_the_last_collective(job):
    job.launch("FailsAfterTraining", "2", guilty=[2])
    job.wait()
    job.expect_now(Verdict("crashed", [2]))


def test_all_ranks_fail_together(job):
    job.launch("FailsAfterTraining", "0123", guilty=range(4))
    job.wait()
    verdict = job.collect()["verdict"]
    assert verdict["kind"] in ("crashed", "unknown")
    # Under load one may really end long before the others, but that is never proof.
    assert verdict["culprits"] in ([], [0, 1, 2, 3]) or verdict["confidence"] != "certain"


def test_standing_receive_does_not_hide_the_rank_that_hangs(job):
    job.launch("StandingReceive", culprit=2)
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [2], index=16))


def test_standing_receive_ends_healthy(job):
    job.launch("StandingReceive")
    job.ends_healthy(may_warn=True)


def test_waiting_for_ranks_that_are_working_is_no_fault(job):
    job.launch("SubgroupWorksWhileOthersWait")
    job.wait_until(lambda report: any(site["calls"] > 500 for site in report["sites"]))
    job.stays_healthy()
    assert_no_fault(job.wait_until(lambda report: report["verdict"]["kind"] == "healthy"))
    job.open("evaluated")
    job.ends_healthy()


NO_LAUNCHER = dict.fromkeys(["RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"])


def test_one_process_with_several_gpus(job):
    require_gpus(4)
    job.launch("OneProcessManyGpus", ranks=1, env=NO_LAUNCHER)
    assert len(job.ends_healthy()["ranks"]) == 4


def test_one_gpu_of_a_process_gets_a_wrong_count(job):
    require_gpus(4)
    job.launch("OneProcessManyGpus", "2", ranks=1, guilty=[2], env=NO_LAUNCHER)
    job.expect(Verdict("mismatch", [2], index=7))


def test_slurm_numbers_do_not_replace_the_ranks(job):
    # Under `srun torchrun`, Slurm's variables number the nodes and not the ranks.
    job.launch("RankStops", "hang", culprit=2, env={"SLURM_PROCID": 0, "SLURM_NTASKS": 1})
    job.expect(Verdict("missing", [2], index=21))


def test_constant_polling_is_no_proof_of_a_stall(job):
    job.launch("AlwaysPolls")
    job.wait_for_output("at hang", times=4)
    verdict = job.expect_live(Verdict("idle|stalled", []))["verdict"]
    assert verdict["kind"] == "idle" or verdict["confidence"] != "certain"


def test_gpu_progress_overrules_constant_polling(job):
    job.launch("AlwaysPolls", env={"NCCLSPY_GPU_PROGRESS": 1})
    job.wait_for_output("at hang", times=4)
    job.expect_live(Verdict("idle", []))


def test_stopped_rank_is_missing_and_not_dead(job):
    job.launch("RankIsStopped", culprit=2)
    report = job.expect_live(Verdict("missing", [2], index=21))
    assert report["ranks"][2]["state"] == "alive"


def test_victim_that_gives_up_first_is_not_the_culprit(job):
    ranks = job.launch("VictimDiesFirst", culprit=2)
    job.wait_for_output("at impatient")
    job.expect_live(Verdict("missing", [2], index=21))
    job.outlast_stall_after()
    job.open("impatient")
    wait_for_exits([ranks[0]])
    job.expect(Verdict("missing", [2], index=21))
