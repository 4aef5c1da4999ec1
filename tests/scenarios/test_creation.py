import pytest

from harness.gpus import sharing_a_gpu
from scenarios.running import Verdict, codes, finding, wait_for_exits


@pytest.mark.parametrize("where", ["absent", "second", "split"])
def test_rank_that_never_joins(job, where):
    job.launch("FaultyInit", where, culprit=2)
    job.wait_for_output("at hang")
    job.expect(Verdict("init", [2], "INIT_INCOMPLETE"))


def test_sizes_that_disagree(job):
    job.launch("FaultyInit", "size", culprit=3)
    job.expect(Verdict("init", [3], "WORLD_SIZE_MISMATCH"))


def test_rank_number_claimed_twice(job):
    job.launch("FaultyInit", "rank", culprit=3, guilty=[2, 3])
    report = job.wait_until(lambda report: "DUPLICATE_RANK" in codes(report, "error"))
    assert report["verdict"]["kind"] == "init"
    assert report["verdict"]["culprits"] in ([3], [2, 3])


def test_two_ranks_on_one_gpu(job):
    one_gpu = sharing_a_gpu(2)
    wait_for_exits(job.launch("FaultyInit", guilty=[2, 3], rank_env={2: one_gpu, 3: one_gpu})[2:])
    report = job.collect()
    assert report["verdict"]["kind"] == "init"
    assert "Ranks 2-3" in finding(report, "DUPLICATE_GPU")["message"]
    assert set(report["verdict"]["culprits"]) <= {2, 3}


def test_ranks_that_may_share_a_gpu_do_not_hide_the_one_that_never_joins(job):
    job.launch("FaultyInit", "second", culprit=2, rank_env={r: sharing_a_gpu(r) for r in range(4)})
    job.wait_for_output("at hang")
    job.expect(Verdict("init", [2], "INIT_INCOMPLETE"))


def test_mixed_nccl_versions(job):
    job.launch("FaultyInit", guilty=[1], rank_env={1: {"NCCLSPY_SIM_NCCL_VERSION": 22705}})
    job.wait()
    job.expect_now(Verdict("init", [1], "NCCL_VERSION_MISMATCH"))


def test_settings_that_differ_are_a_warning_in_a_job_that_works(job):
    job.launch("FaultyInit", rank_env={1: {"NCCL_PROTO": "LL"}})
    differ = finding(job.ends_healthy(may_warn=True), "SETTINGS_DIFFER")
    assert (differ["severity"], differ["ranks"]) == ("warning", [1])
    assert "NCCL_PROTO" in differ["message"]


def test_settings_that_rightly_differ_are_no_warning(job):
    rank_env = {rank: {"NCCL_IB_HCA": f"mlx5_{rank}"} for rank in range(4)}
    rank_env[0]["NCCL_DEBUG"] = "WARN"
    job.launch("FaultyInit", rank_env=rank_env)
    job.ends_healthy()
