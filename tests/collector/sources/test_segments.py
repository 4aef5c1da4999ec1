"""Segments that the real preload wrote, today and in each format, and snapshots of them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import COLLECT, SIM, Job

HERE = Path(__file__).parent
FORMAT1 = HERE / "format1"


def collect(*arguments, report_format="json", **options):
    command = [COLLECT, "--format", report_format, *arguments]
    result = subprocess.run(command, capture_output=True, timeout=60, **options)
    assert result.returncode == 1, result.stderr
    return json.loads(result.stdout)


def assert_whole(report):
    verdict = report["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("mismatch", [1])
    assert verdict["first_divergence"]["index"] == 21
    sides = {
        call["ranks"][0]: (call["op"], call["count"], call["stack"][0]["function"])
        for call in verdict["first_divergence"]["calls"]
    }
    assert sides == {0: ("AllReduce", 64, "step"), 1: ("Broadcast", 1, "announce")}
    assert [member["collectives"] for member in report["communicators"][0]["members"]] == [21, 21]
    assert report["gaps"] == []


def states(report):
    return [rank["state"] for rank in report["ranks"]]


def test_evidence_outlives_the_job_and_its_segments(tmp_path):
    with Job(tmp_path, {"LD_AUDIT": SIM / "redirect.so", "NCCL_COMM_ID": "127.0.0.1:1"}) as job:
        job.start_ranks([sys.executable, HERE / "train.py"], ranks=2)
        job.wait_for_output("waiting", times=2)
        live = job.collect("--no-inspect", "--save", tmp_path / "saved")
    dead = collect(job.segments)
    shutil.rmtree(job.segments)
    saved = collect(tmp_path / "saved")
    for report in (live, dead, saved):
        assert_whole(report)
    assert (states(live), states(dead)) == (["alive", "alive"], ["dead", "dead"])
    assert saved["verdict"] == live["verdict"]


@pytest.mark.parametrize(
    "pattern",
    ["format1/*.segment", "format1/*.ncclspy", "format2/*.segment", "format2/job.ncclspy"],
)
def test_files_of_every_format_keep_opening(pattern):
    report = collect(*HERE.glob(pattern))
    assert_whole(report)
    assert [rank["host"] for rank in report["ranks"]] == ["node1", "node1"]


def test_the_older_calls_in_a_snapshot_of_format_2_keep_opening():
    """Four ranks with 300 calls each, of which rank 3 changed a count 20 steps back."""
    path = HERE / "format2/long_job.ncclspy"
    report = collect(path)
    assert (report["verdict"]["culprits"], report["gaps"]) == ([3], [])
    trace = collect(path, report_format="perfetto")
    assert sum(event["ph"] == "X" for event in trace["traceEvents"]) == 4 * 300


def test_no_verdict_rests_on_a_large_input_whose_detail_is_lost(tmp_path):
    sound = (HERE / "format2/long_job.ncclspy").read_bytes()
    detail = int.from_bytes(sound[28:32], "little")
    (tmp_path / "lost.ncclspy").write_bytes(sound[:-detail] + bytes(detail))
    shutil.copy(HERE / "format2/job.ncclspy", tmp_path)
    (tmp_path / "ballast").write_bytes(b"\xff\0" * (32 << 20))
    report = collect(tmp_path, "--all")
    assert (report["verdict"]["culprits"], report["other_jobs"]) == ([1], [])
    assert any("lost.ncclspy: it is corrupt" in gap for gap in report["gaps"])


def test_a_segment_comes_through_standard_input():
    first, second = sorted(FORMAT1.glob("*.segment"))
    assert_whole(collect(first, "-", input=second.read_bytes()))


def test_bad_segments_beside_good_ones_are_named(tmp_path):
    sound = next(FORMAT1.glob("*.segment")).read_bytes()
    for path in FORMAT1.glob("*.segment"):
        shutil.copy(path, tmp_path)
    (tmp_path / "cut.segment").write_bytes(sound[:5000])
    (tmp_path / "newer.segment").write_bytes(sound[:8] + b"\x03" + sound[9:])
    (tmp_path / "starting.partial").write_bytes(sound[:8])
    for report in (collect(tmp_path), collect("--no-inspect", env={"NCCLSPY_DIR": tmp_path})):
        assert report["verdict"]["culprits"] == [1]
        cut, newer = report["gaps"]
        assert "cut.segment: it is cut short" in cut
        assert "newer.segment: it is a segment of format 3" in newer
