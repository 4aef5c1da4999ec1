"""The transport counters and their verdicts, on NVIDIA's own proxy threads and sockets."""

import os
import signal
import time

import pytest

from real_nccl.faults import FAULTS, RANKS, TRANSPORT, run_fault, truth_of
from real_nccl.rig import Rig, wheel_library
from transport.steps import counts_in, named_by, names_a_place, plugin

pytestmark = pytest.mark.suite("real-nccl")


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, TRANSPORT) as started:
        yield started


def sample_for(rig, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        verdict = rig.collect("--no-inspect", stall_after=1.5)["verdict"]
        assert verdict["kind"] != "stalled" and not verdict["stuck_links"], verdict["summary"]


@pytest.mark.parametrize("rank", range(RANKS))
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_at_each_position(tmp_path, fault, rank):
    said = run_fault(tmp_path, fault, rank, seed=FAULTS.index(fault) * RANKS + rank)
    assert said == dict.fromkeys(["live", "merged", "killed"], truth_of(fault, rank))


def test_a_healthy_job_keeps_its_sums_and_gets_no_verdict(rig):
    rig.start_traffic(RANKS, {"RIG_ROUNDS": 40, "RIG_AHEAD": 4})
    rig.wait_for_success()
    report = rig.collect()
    assert (report["verdict"]["kind"], report["gaps"]) == ("healthy", [])
    assert "ncclspy" not in rig.output()


@pytest.mark.parametrize("fault", ["slow-sends", "slow-kernel"])
def test_an_operation_that_takes_long_and_moves_gets_no_verdict(rig, fault):
    slow = {"RIG_FAULT": fault, "RIG_SLOW_BYTES_PER_SECOND": 8 << 20}
    rig.start_traffic(RANKS, {"RIG_BYTES": 64 << 20, "RIG_CHECK": 0}, {2: slow})
    rig.wait_for_fault()
    sample_for(rig, 4)
    assert rig.finished_rounds(0) == 0
    rig.kill()
    assert not names_a_place(rig.collect())


def test_sends_that_are_slow_in_every_operation_are_a_slow_link(rig):
    slow = {"RIG_FAULT": "slow-sends", "RIG_SLOW_BYTES_PER_SECOND": 8 << 20}
    rig.start_traffic(RANKS, {"RIG_ROUNDS": 20, "RIG_BYTES": 1 << 20}, {2: slow})
    rig.wait_for_success()
    slowdown = rig.collect()["slowdown"]
    assert (slowdown["pattern"], slowdown["ranks"]) == ("slow_link", [2, 3])


def test_a_job_that_is_paused_within_an_operation_gets_no_verdict(rig):
    slow = {"RIG_FAULT": "slow-sends", "RIG_SLOW_BYTES_PER_SECOND": 8 << 20}
    ranks = rig.start_traffic(RANKS, {"RIG_BYTES": 64 << 20, "RIG_CHECK": 0}, {2: slow})
    rig.wait_for_fault()
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for rank in ranks:
            os.kill(rank.pid, number)
        sample_for(rig, 2.5)


@pytest.mark.parametrize("operation", ["all-reduce", "exchange"])
def test_the_proxies_that_a_death_stops_are_no_stuck_links(rig, operation):
    traffic = {"RIG_ROUNDS": 100_000, "RIG_BYTES": 16 << 20, "RIG_OPERATION": operation}
    ranks = rig.start_traffic(RANKS, traffic)
    rig.wait_for_rounds(2)
    ranks[1].kill()
    sample_for(rig, 3)
    assert named_by(rig.collect()["verdict"])[1:] == ([1], [], [])
    # A host that has died cannot be collected from.
    next(rig.segments.glob(f"*-{ranks[1].pid}-*.segment")).unlink()
    assert rig.collect()["suspect_hosts"] == []


def test_calls_that_no_hook_sees_are_recorded(rig):
    fault = {"RIG_FAULT": "lost-sends", "RIG_FAULT_ROUND": 3}
    rig.start_traffic(RANKS, {"RIG_ALIASES": 1}, {0: fault})
    rig.wait_for_fault()
    report = rig.wait_for_report(names_a_place)
    assert named_by(report["verdict"]) == truth_of("lost-sends", 0)
    position = report["verdict"]["first_divergence"]
    call = position["calls"][0]
    assert (position["index"], call["op"], call["count"], call["dtype"]) == (
        4,
        "AllReduce",
        1 << 20,
        "float32",
    )
    assert any("linked statically" in gap for gap in report["gaps"])


@pytest.mark.parametrize("version", [4, 5])
def test_another_profiler_works_beside_it(rig, version):
    rig.start_traffic(
        2, {"NCCL_PROFILER_PLUGIN": plugin(version), "OTHER_PROFILER_DIR": rig.folder}
    )
    rig.wait_for_success()
    counts = counts_in(rig.folder)
    assert counts["start Coll"] == counts["stop Coll"] == 2 * 10
    assert counts["start KernelCh"] == counts["stop KernelCh"] > 0
    assert not [name for name in counts if name.startswith("error")]
    assert rig.collect()["gaps"] == []


@pytest.mark.parametrize(
    ("environment", "others", "interface"),
    [
        ("nccl-2.27", [], 4),
        ("nccl-2.27", [4], 4),
        ("nccl-2.32", [], 8),
        ("nccl-2.32", [5], 5),
        ("nccl-2.32", [8], 8),
        ("nccl-2.32", [8, 4], 8),
    ],
)
def test_the_layouts_hold_on_other_versions(tmp_path, environment, others, interface):
    """Their kernels cannot be played, but a proxy posts its first steps without one."""
    env = TRANSPORT | {"NCCL_DEBUG": "INFO", "RIG_ALIASES": 1}
    env |= {"OTHER_PROFILER_DIR": tmp_path, "OTHER_PROFILER_EVERY_MS": 50}
    env["NCCL_PROFILER_PLUGIN"] = ",".join(str(plugin(version)) for version in others) or None
    with Rig(tmp_path, env, library=wheel_library(environment)) as rig:
        rig.start_traffic(3)
        # 2.27 has one interface that the preload speaks, and does not name it.
        rig.wait_for_output("Plugin: loaded" if interface == 4 else f"(v{interface})", 3)
        # Two channels, each with a send and a receive of four slices.
        posted = {"links": 4, "steps_posted": 16, "steps_done": 0, "in_kernel": False}
        report = rig.wait_for_report(
            lambda report: (
                [m.get("transport") for c in report["communicators"] for m in c["members"]]
                == [posted] * 3
            )
        )
        call = report["ranks"][0]["last_call"]
        assert (call["op"], call["count"], call["dtype"]) == ("AllReduce", 1 << 20, "float32")
        # Each of the other plugins sees every step.
        rig.wait_for(lambda: counts_in(tmp_path)["send 0>1 channel 1 state 8"] == 4 * len(others))
        assert not [name for name in counts_in(tmp_path) if name.startswith("error")]
