"""What the reader drops is a gap, and the order of the inputs changes nothing."""

import gzip
import subprocess

from harness.logs import diagnose, glog, timeouts, work
from harness.paths import COLLECT


def write(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def test_log_of_more_ranks_than_the_limit_blames_nobody(tmp_path):
    ranks = 131_072
    lines = [glog(rank, f"[Rank {rank}] {work(77)}") for rank in range(ranks)]
    report = diagnose(write(tmp_path / "job.log", [f"WORLD_SIZE={ranks}", *lines, "the end"]))
    assert report["verdict"]["culprits"] == []
    assert report["verdict"]["kind"] in ("stalled", "unknown")
    assert any("limit of 131,072" in gap for gap in report["gaps"])


def test_silence_proves_nothing_beside_a_log_that_could_not_be_read(tmp_path):
    log = write(tmp_path / "job.log", ["WORLD_SIZE=4", *timeouts([0, 1, 3])])
    assert diagnose(log)["verdict"]["culprits"] == [2]
    cut = tmp_path / "other.log.gz"
    cut.write_bytes(gzip.compress("\n".join(timeouts([2])).encode())[:30])
    report = diagnose(log, cut)
    assert report["verdict"]["culprits"] == []
    assert any("other.log.gz" in gap for gap in report["gaps"])


def test_first_error_is_the_earliest_in_either_order_of_snapshots(tmp_path):
    snapshots = []
    for rank, clock, error in [(0, "09:40:30", "KeyError: 7"), (9, "09:40:07", "ValueError: bad")]:
        lines = [
            glog(rank, "saving", clock),
            f"[rank{rank}]: Traceback (most recent call last):",
            f'[rank{rank}]:   File "train.py", line 3, in main',
            f"[rank{rank}]: {error}",
        ]
        snapshots.append(tmp_path / f"node{rank}.ncclspy")
        log = write(tmp_path / f"node{rank}.log", lines)
        subprocess.run([COLLECT, log, "--save", snapshots[-1]], capture_output=True, check=False)
    verdict = diagnose(*snapshots)["verdict"]
    assert verdict == diagnose(*reversed(snapshots))["verdict"]
    assert "ValueError" in verdict["reasons"][-1]
