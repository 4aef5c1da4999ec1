"""Bugs whose victims wait outside NCCL, or whose culprits raised: live, killed and on two nodes."""

import json
import re
from dataclasses import dataclass

import pytest

from frameworks.running import is_at_line
from harness.reports import check_schema

pytestmark = pytest.mark.suite("frameworks")


@dataclass(frozen=True)
class Bug:
    name: str
    kind: str
    culprits: tuple
    says: str  # A pattern for the printed report.
    job: str = "gloo_and_store"
    nodes: tuple = (1, 2)  # Rank 0 is alone on its node, so that node may have no segment at all.
    hangs: bool = False  # The culprit is at the line `hang`.
    raises: bool = False  # The culprits raised at the line with the bug's name.


BUGS = [
    Bug("skip_awaited_save", "deadlock", (2,), "gloo", "dtensor", (2, 2)),
    Bug("skip_async_save", "missing", (2,), "gloo", "dtensor", (2, 2)),
    Bug("skip_gloo", "deadlock", (1,), "gloo"),
    Bug("stuck_before_gloo", "missing", (1,), "gloo", hangs=True),
    Bug("stuck_before_new_group", "init", (1,), "gloo", hangs=True),
    Bug("rank_0_before_rendezvous", "init", (0,), "not reached the rendezvous", hangs=True),
    Bug("rank_2_before_rendezvous", "init", (2,), "Rank 2 has not", hangs=True),
    Bug("stuck_before_nccl_group", "init", (0,), "Rank 0", hangs=True),
    Bug("key_never_set", "missing", (2,), "vocabulary", hangs=True),
    Bug("most_raise", "missing", (1, 2), "KeyError: best", raises=True),
    Bug("checkpoint_raises", "mismatch", (0,), "No such file or directory", raises=True),
]
# Two nodes are the harder case, so one bug of each sort is enough for a single node.
ALSO_ON_ONE_NODE = {"skip_gloo", "rank_0_before_rendezvous", "most_raise", "checkpoint_raises"}
RUNS = [pytest.param(bug, bug.nodes, id=f"two_nodes-{bug.name}") for bug in BUGS] + [
    pytest.param(bug, None, id=f"one_node-{bug.name}")
    for bug in BUGS
    if bug.name in ALSO_ON_ONE_NODE
]


def check(report, bug):
    check_schema(report)
    verdict = report["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == (bug.kind, list(bug.culprits)), verdict
    assert ("exception" in verdict) == bug.raises
    assert not bug.raises or is_at_line(verdict["exception"], bug.name)


@pytest.mark.parametrize(("bug", "nodes"), RUNS)
def test_run_names_the_culprit_and_so_do_the_segments_after_sigkill(launch, bug, nodes):
    job = launch(bug.job, bug=bug.name, guilty=bug.culprits, nodes=nodes)
    announced = job.wait_for_announcement(bug.kind, list(bug.culprits))
    check(announced, bug)
    assert re.search(bug.says, " ".join(job.printed().replace("ncclspy:", "").split()))
    if bug.hangs:
        assert is_at_line(announced["ranks"][bug.culprits[0]]["inspection"]["stacks"][0], "hang")

    job.kill()
    check(job.saved_report(), bug)
    folders = [folder for folder in job.segment_folders if folder.exists()]
    result = job.run_collector("--format=json", "--stall-after", job.stall_after, *folders)
    report = json.loads(result.stdout)
    if len(folders) == len(job.segment_folders):
        check(report, bug)
    else:  # A node without segments looks like one that was not collected from.
        assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("init", [])


def test_kill_after_ends_a_node_whose_only_rank_never_reached_the_rendezvous(launch):
    options = {"guilty": [0], "nodes": (1, 2), "flags": ("--kill-after", 1)}
    job = launch("gloo_and_store", bug="rank_0_before_rendezvous", **options)
    assert job.wait() == [124, 124]
