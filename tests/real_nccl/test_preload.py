"""The preload and the collector against NVIDIA's own NCCL."""

import re

import pytest

from harness.findings import problems
from harness.logs import diagnose, serious_codes

pytestmark = pytest.mark.suite("real-nccl")

INVALID_ARGUMENT = 4
REMOTE_ERROR = 6
VERBOSE = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL"}


def members(communicator, *keys):
    return [tuple(member[key] for key in keys) for member in communicator["members"]]


def verdict(report):
    return tuple(report["verdict"].get(key) for key in ("kind", "culprits", "code"))


def diagnose_logs(rig):
    return diagnose(*sorted(rig.folder.glob("rank*.log")))


def start_scenario(rig, name, ranks=3):
    rig.start_program(["rig_lifetimes", name], ranks, VERBOSE)


@pytest.mark.parametrize(
    ("operation", "counts"), [("all-reduce", (7, 0, 0)), ("exchange", (0, 7, 7))]
)
def test_healthy_job(rig, operation, counts):
    rig.start_traffic(4, {"RIG_OPERATION": operation, "RIG_ROUNDS": 7, "RIG_AHEAD": 3})
    rig.wait_for_success()  # Each rank has checked every value.
    report = rig.collect()
    assert (report["verdict"]["kind"], problems(report), report["gaps"]) == ("healthy", [], [])
    (world,) = report["communicators"]
    assert members(world, "collectives", "sends", "receives") == [counts] * 4
    assert members(world, "state") == [("destroyed",)] * 4
    assert {rank["nccl_version"] for rank in report["ranks"]} == {"2.28.9"}
    assert "ncclspy" not in rig.output()


def test_log_of_a_healthy_job(rig):
    rig.start_traffic(3, VERBOSE | {"RIG_ROUNDS": 4})
    rig.wait_for_success()
    report = diagnose_logs(rig)
    assert report["verdict"]["culprits"] == []
    assert serious_codes(report) <= {"NO_EVIDENCE"}  # The program prints no training steps.
    (world,) = report["communicators"]
    assert members(world, "rank", "collectives") == [(0, 4), (1, 4), (2, 4)]


def test_rank_that_never_joins(rig):
    start_scenario(rig, "never-join")
    rig.wait_for_output("Init START", times=5)
    rig.wait_for_output("rank 1 hangs")
    assert verdict(rig.wait_for_verdict("init", [1])) == ("init", [1], "INIT_INCOMPLETE")
    assert verdict(diagnose_logs(rig))[:2] == ("init", [1])


def test_rank_that_never_starts(rig):
    rig.start_traffic(3, VERBOSE, only=[0, 2])
    rig.wait_for_output("Init START", times=2)
    report = rig.wait_for_verdict("init")
    assert verdict(report) == ("init", [], "INIT_INCOMPLETE")
    assert "rank 1 did not join" in report["verdict"]["summary"]


def test_sizes_that_differ(rig):
    rig.start_traffic(3, VERBOSE, {1: {"WORLD_SIZE": 4}})
    rig.wait_for_output("Init START", times=3)
    assert verdict(rig.wait_for_verdict("init", [1])) == ("init", [1], "WORLD_SIZE_MISMATCH")
    rig.wait_for_output("mismatch in info")
    assert verdict(diagnose_logs(rig))[2] == "WORLD_SIZE_MISMATCH"


def test_split(rig):
    start_scenario(rig, "split", ranks=4)
    rig.wait_for_success()
    sums = [re.findall(r"rank \d sum (\d+)", rig.log(rank).read_text()) for rank in range(4)]
    assert sums == [["2", "2", "6"], ["4", "4", "6"]] * 2
    recorded = rig.collect()
    assert (recorded["verdict"]["kind"], problems(recorded)) == ("healthy", [])
    for report in (recorded, diagnose_logs(rig)):
        found = [
            members(communicator, "rank", "rank_in_communicator", "collectives")
            for communicator in report["communicators"]
        ]
        assert sorted(found) == [
            [(0, 0, 1), (1, 1, 1), (2, 2, 1), (3, 3, 1)],
            [(0, 1, 2), (2, 0, 2)],
            [(1, 1, 2), (3, 0, 2)],
        ]


def test_abort_ends_a_hang_and_does_not_hide_its_cause(rig):
    start_scenario(rig, "abort")
    rig.wait_for_output("awaits abort", times=3)
    assert verdict(rig.wait_for_verdict("missing", [1])) == ("missing", [1], "RANK_MISSING")
    (rig.folder / "abort").touch()
    rig.wait_for_success()
    report = rig.collect()
    assert verdict(report)[:2] == ("missing", [1])
    assert members(report["communicators"][0], "state") == [("aborted",)] * 3


def test_death_of_a_peer(rig):
    start_scenario(rig, "outlive-peer")
    rig.wait_for_output("polls", times=2)
    (rig.folder / "die").touch()
    rig.wait_for_output(f"rank 2 error {REMOTE_ERROR}")  # It receives from the dead rank.
    report = rig.wait_for_verdict("crashed", [1])
    (error,) = report["ranks"][2]["errors"]
    assert error["result"] == REMOTE_ERROR
    assert "Connection closed by remote peer" in error["text"]
    from_logs = diagnose_logs(rig)
    assert "PEER_LOST" in serious_codes(from_logs)
    assert set(from_logs["verdict"]["culprits"]) <= {1}


def test_invalid_argument(rig):
    start_scenario(rig, "bad-argument")
    rig.wait_for_output("rank 1 hangs")
    text = re.search(rf"rank 1 error {INVALID_ARGUMENT}: (.*)", rig.output())[1]
    assert "invalid root 9" in text
    report = rig.wait_for_verdict("missing", [1])
    assert report["ranks"][1]["errors"] == [
        {"result": INVALID_ARGUMENT, "op": "Broadcast", "text": text}
    ]
    logged = [(f["code"], f["ranks"], f["message"]) for f in diagnose_logs(rig)["findings"]]
    assert ("NCCL_WARNING", [1], text) in logged


def test_ras_and_the_preload_count_alike(rig):
    start_scenario(rig, "abort")
    rig.wait_for_output("awaits abort", times=3)
    (seen,) = rig.ras_status()["communicators"]
    counted = [(r["pid"], r["collective_counts"]["AllReduce"]) for r in seen["ranks"]]
    report = rig.collect()
    (world,) = report["communicators"]
    pids = [rank["pid"] for rank in report["ranks"]]
    assert counted == [(pids[rank], n) for rank, n in members(world, "rank", "collectives")]
    assert [count for _, count in counted] == [2, 1, 2]
    assert f"commId {seen['hash']}" in rig.output()
