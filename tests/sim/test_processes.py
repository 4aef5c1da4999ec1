"""The simulator across processes, and its settings."""

import sys
from pathlib import Path

import pytest

from harness import SIM, Job

PROGRAM = [sys.executable, "-S", Path(__file__).with_name("sum_ranks.py")]


@pytest.fixture
def job(tmp_path):
    env = {"LD_AUDIT": SIM / "redirect.so", "NCCL_COMM_ID": "127.0.0.1:1", "NCCL_DEBUG": "WARN"}
    with Job(tmp_path, env, preload=False) as job:
        yield job


def test_ranks_exchange_data_and_use_one_id_twice(job):
    job.start_ranks(PROGRAM, 3)
    job.wait_for_success()
    assert job.output().count("world 2: [6, 6, 6]") == 3
    assert not list((job.folder / "sim").iterdir())


def test_ranks_that_disagree_hang_and_do_not_spoil_the_next_job(job):
    job.start_ranks(PROGRAM, 2, rank_env={1: {"WORLD_SIZE": 3}})
    job.wait_for_output("Bootstrap Root : mismatch")
    assert len(job.pids()) == 2
    job.kill()
    job.start_ranks(PROGRAM, 2)
    job.wait_for_output("world 2: [3, 3, 3]", times=2)


@pytest.mark.parametrize(
    "version, wording",
    [
        (22203, "rank count from procs {} : {}"),
        (22304, "info from procs, nranks {} vs {}, nroots 1 vs 1, iroot 0 vs 0"),
        (22902, "info from procs, nranks {} vs {}, nroots 1 vs 1, iroot 0 vs 0, offset 0 vs 0"),
    ],
)
def test_the_warning_about_sizes_has_its_versions_wording(job, version, wording):
    job.start_ranks(PROGRAM, 2, {"NCCLSPY_SIM_NCCL_VERSION": version}, {1: {"WORLD_SIZE": 3}})
    job.wait_for_output("Bootstrap Root : mismatch")
    either_order = [f"mismatch in {wording.format(*sizes)}\n" for sizes in [(2, 3), (3, 2)]]
    assert any(line in job.output() for line in either_order)


def test_a_mismatch_can_complete_with_wrong_data(job):
    job.start_ranks(PROGRAM, 3, {"NCCLSPY_SIM_MISMATCH": "complete"}, {2: {"LAST_COUNT": 2}})
    job.wait_for_success()
    assert "rank 0 world 2: [6, 6, 3]" in job.output()


def test_a_stall_holds_only_its_ranks_and_destroy_waits_until_they_die(job):
    env = {"NCCLSPY_SIM_STALL": "3:1", "NCCLSPY_SIM_FAULTY_COMM": 2}
    finisher, stalled = job.start_ranks(PROGRAM, 2, env)
    job.wait_for_output("rank 0 world 2: [3, 3, 3]")
    assert finisher.poll() is None
    stalled.kill()
    assert job.wait() == [0, -9]
    assert "rank 1 world 2" not in job.output()


def test_host_ids_let_ranks_share_a_gpu(job):
    job.start_ranks(PROGRAM, 2, {"LOCAL_RANK": 0}, {1: {"NCCL_HOSTID": "other"}})
    job.wait_for_success()


@pytest.mark.parametrize(
    "setting, value, message",
    [
        ("ASYNC_ERROR", "2:1", "rank 1: error 6: socketProgress"),
        ("FAIL", "ncclAllReduce:4", "rank 1: error 2: ncclAllReduce failed"),
        ("FAIL", "cuDevicePrimaryCtxRetain", "rank 1: error 801"),
        ("NCCL_VERSION", 21805, "rank 0: error 5: Mismatched NCCL version"),
        ("FREE", 1, "rank 1 world 1: [2, 2, 2]"),
        ("DIR", "absent", "Set NCCLSPY_SIM_DIR"),
        ("STALL", "3", "NCCLSPY_SIM_STALL=3 is not valid; expected INDEX:RANK"),
        ("MISMATCH", "yes", "expected hang or complete"),
    ],
)
def test_a_setting_on_one_rank_has_its_effect(job, setting, value, message):
    job.start_ranks(PROGRAM, 2, rank_env={1: {f"NCCLSPY_SIM_{setting}": value}})
    job.wait_for_output(message)
