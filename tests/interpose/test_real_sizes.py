"""The default segment holds 16,384 peers each way, and 10,000 Python stacks 60 frames deep."""

import json
import sys

import pytest

from harness import BUILD, Job
from harness.findings import findings_but_slowdowns
from interpose.segments import PROGRAMS

WIDE = 16_384
SEEN = (0, 1, WIDE - 1)


def run(tmp_path, size, ranks, *arguments):
    """Returns the report, and the most MiB and mappings that a rank added."""
    env = {"NCCL_LIBRARY": BUILD / "tests/libinstant_nccl.so", "WORLD_SIZE": size}
    with Job(tmp_path, env) as job:
        for rank in ranks:
            job.start([sys.executable, PROGRAMS / "real_sizes.py", *arguments], {"RANK": rank})
        job.wait_for_success()
        added = [json.loads(line) for line in job.output().splitlines()]  # A warning is no JSON.
        report = job.collect("--save", tmp_path / "saved")
        saved = job.run_collector(tmp_path / "saved", "--format", "json")
    assert json.loads(saved.stdout)["verdict"] == report["verdict"]
    assert [gap for gap in report["gaps"] if "NCCLSPY_SEGMENT_SIZE" in gap] == []
    return report, *map(max, zip(*added))


@pytest.mark.parametrize("pattern", ["checkpoint", "all_to_all"])
def test_a_wide_job_is_healthy_and_stays_small(pattern, tmp_path):
    report, mebibytes, mappings = run(tmp_path, WIDE, SEEN, pattern)
    assert (report["verdict"]["kind"], findings_but_slowdowns(report)) == ("healthy", [])
    assert mebibytes < 50 and mappings < 2100


@pytest.mark.parametrize(
    ("pattern", "where"), [("checkpoint", (0, WIDE - 1, 1)), ("all_to_all", (WIDE - 1, 0, 2))]
)
def test_a_wrong_size_at_the_last_peer_is_found(pattern, where, tmp_path):
    verdict = run(tmp_path, WIDE, SEEN, pattern, WIDE - 1)[0]["verdict"]
    divergence = verdict["first_divergence"]
    assert verdict["kind"] == "mismatch" and verdict["culprits"] in ([], [WIDE - 1])
    assert (divergence["sender"], divergence["receiver"], divergence["index"]) == where


def test_the_last_of_ten_thousand_stacks_is_whole(tmp_path):
    verdict = run(tmp_path, 3, range(3), "stacks", 2)[0]["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("mismatch", [2])
    assert verdict["first_divergence"]["index"] == 10_000
    for call in verdict["first_divergence"]["calls"]:
        functions = [frame["function"] for frame in call["stack"]]
        assert (functions[1], functions[57], functions[59]) == (
            "inner_9999",
            "outer_9999",
            "<module>",
        )
