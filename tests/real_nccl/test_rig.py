"""The rig itself: other tests rest on its results and its faults being what they claim."""

import pytest

from harness.paths import SIM
from real_nccl.rig import Rig

pytestmark = pytest.mark.suite("real-nccl")


@pytest.mark.parametrize(
    ("operation", "ranks", "size"),
    [
        ("all-reduce", 2, 4),
        ("all-reduce", 5, 100_004),
        ("all-reduce", 3, 15_000_004),  # More than one lap of the ring.
        ("exchange", 1, 100_004),  # A copy.
        ("exchange", 2, 4),
        ("exchange", 3, 5_000_004),
    ],
)
def test_every_value_is_right(rig, operation, ranks, size):
    settings = {"RIG_OPERATION": operation, "RIG_BYTES": size, "RIG_ROUNDS": 5, "RIG_AHEAD": 2}
    rig.start_traffic(ranks, settings)
    rig.wait_for_success()
    assert [rig.finished_rounds(rank) for rank in range(ranks)] == [5] * ranks


@pytest.mark.parametrize("operation", ["all-reduce", "exchange"])
@pytest.mark.parametrize(
    "fault", ["lost-sends", "blocked-sends", "frozen-kernel", "unstarted-kernel"]
)
def test_a_fault_stalls_its_round_and_spares_ras(rig, operation, fault):
    faulty = {"RIG_FAULT": fault, "RIG_FAULT_ROUND": 2, "RIG_FAULT_STEP": 1, "RIG_FAULT_BYTES": 999}
    rig.start_traffic(3, {"RIG_OPERATION": operation}, {1: faulty})
    rig.wait_for_fault()
    rig.wait_for_rounds(2, rank=2)
    rig.wait_for_report(lambda report: report["verdict"]["kind"] == "stalled")
    assert rig.finished_rounds(2) == 2
    (communicator,) = rig.ras_status()["communicators"]
    assert (communicator["ranks_count"], communicator["missing_ranks"]) == (3, [])


@pytest.mark.parametrize("fault", ["slow-sends", "slow-kernel"])
def test_a_slow_rank_holds_the_job_back_and_finishes(rig, fault):
    # Either takes a quarter of a second for a round of one megabyte.
    slow = {"RIG_SLOW_BYTES_PER_SECOND": 4_000_000, "RIG_SLOW_STEP_MICROSECONDS": 21_000}
    slow |= {"RIG_FAULT": fault, "RIG_FAULT_ROUND": 1}
    rig.start_traffic(2, {"RIG_BYTES": 1_000_000, "RIG_ROUNDS": 4}, {1: slow})
    rig.wait_for_success()
    assert f"fault struck: {fault}" in rig.output()
    assert rig.throughput(1) < 8


def test_the_aliases_go_round_the_preload(rig):
    rig.start_traffic(2, {"RIG_ALIASES": 1})
    rig.wait_for_success()
    assert "AllReduce" not in rig.run_collector("--node", "--format", "json").stdout


def test_an_algorithm_that_is_not_played_is_refused(rig):
    rig.start_traffic(2, {"NCCL_PROTO": "LL"})
    assert 2 in rig.wait()
    assert "the only collective played is AllReduce" in rig.output()


def test_the_simulators_nccl_is_refused(tmp_path):
    with Rig(tmp_path, library=SIM / "libnccl.so.2") as rig:
        rig.start_traffic(1)
        assert rig.wait() == [2]
        assert "this is not NVIDIA's libnccl.so.2" in rig.output()
