"""A verdict must not depend on how the nodes' clocks and sampling times differ."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster.rig import SEGMENTS
from harness import PRELOAD
from live.steering import PROGRAM, blame
from transport.steps import FOLDER, SETTINGS, named_by, names_a_place

pytestmark = pytest.mark.suite("cluster")

STALL_AFTER = 3


def segments_on(cluster, node):
    return cluster.run(node, "ls", SEGMENTS).stdout.count(".segment\n")


def start_on_skewed_nodes(cluster, job, command, env=None):
    # The rig skews the monotonic clocks one way; this skews the calendar the other.
    faketime = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    for rank in range(4):
        node, offset = ("node1", "+5m") if rank < 2 else ("node2", "-4m")
        variables = [f"LD_PRELOAD={PRELOAD}:{faketime}", f"FAKETIME={offset}"]
        variables.append("FAKETIME_DONT_FAKE_MONOTONIC=1")
        variables.append(f"NCCL_HOSTID={node}")
        job.start_ranks([*cluster.on(node), "env", *variables, *command], 4, env, only=[rank])
        # One at a time: to a faked clock, a sibling's half-made segment looks abandoned.
        job.wait_for(lambda node=node, rank=rank: segments_on(cluster, node) > rank % 2)


def test_a_moving_job_gathered_100_times_is_always_healthy(cluster, job):
    # Speeds are compared over the latest 256 steps, which must outlast the delay between samples.
    start_on_skewed_nodes(cluster, job, [PROGRAM], {"STEP_MICROSECONDS": 50_000})
    job.wait_for_output("running", 4)

    def gather(turn):
        # Every tenth time, one node is sampled later than the other by more than --stall-after.
        late = {"SLOW_NODE": f"node{1 + turn // 10 % 2}", "SLOW_SECONDS": STALL_AFTER + 0.5}
        result = cluster.collect(
            "--ssh", "node1,node2", stall_after=STALL_AFTER, env=late if turn % 10 == 0 else None
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    with ThreadPoolExecutor(5) as pool:
        reports = list(pool.map(gather, range(100)))
    for report in reports:
        assert (blame(report), report["gaps"]) == (("healthy", []), [])
        assert [rank["host"] for rank in report["ranks"]] == ["node1"] * 2 + ["node2"] * 2
        assert [f for f in report["findings"] if f["severity"] == "error"] == []
    counts = [[m["collectives"] for m in r["communicators"][0]["members"]] for r in reports]
    assert min(c[0] - c[3] for c in counts) < -10 < 10 < max(c[0] - c[3] for c in counts)


def test_a_stuck_link_names_both_nodes_live_and_after_a_kill(cluster, job):
    env = SETTINGS | {"NCCLSPY_SIM_LINK": "lose:3:2:1:2"}
    start_on_skewed_nodes(cluster, job, [FOLDER / "steps_job", "all-reduce"], env)
    job.wait_for_output("issued round 3", 4)

    def gather():
        report = json.loads(cluster.collect("--ssh", "node1,node2").stdout)
        return names_a_place(report) and report

    live = job.wait_for(gather)
    job.kill()
    for report in (live, gather()):
        assert named_by(report["verdict"]) == ("LINK_STUCK", [], [(1, 2)], [1, 2])
        assert report["suspect_hosts"] == ["node1", "node2"]
