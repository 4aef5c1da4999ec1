"""A rank that is slow, and a job that moves all the same."""

import re
import subprocess

from harness import NCCLSPY, Job
from transport.steps import FOLDER

RANKS = f"""
for r in 0 1 2; do
  RANK=$r LOCAL_RANK=$r {FOLDER}/steps_job all-reduce --count=16 --rounds=$ROUNDS \\
    --pause-ms=$((r == 1 ? 120 : 30)) >/dev/null &
done
wait
"""


def test_run_tells_of_it_and_keeps_the_snapshot_but_calls_no_hook(tmp_path):
    with Job(tmp_path, {"WORLD_SIZE": 3, "ROUNDS": 120}, preload=False) as job:
        flags = ["--stall-after=3", "--kill-after=0.1", "--on-verdict=touch called"]
        job.start([NCCLSPY, "run", *flags, "--", "sh", "-c", RANKS])

        def watched():
            command = [NCCLSPY, "watch", "--count=1"]
            shown = subprocess.run(command, env=job.environment(), capture_output=True, text=True)
            return "SLOW  Rank 1 spends" in shown.stdout and shown

        shown = job.wait_for(watched, "`watch` to show it")
        assert shown.returncode == 0
        assert re.search(r"rank 1: .*, waits \d+%\n", shown.stdout)

        job.wait_for_success()
        told = re.findall(r"ncclspy: the job (is|was) slow\. Rank (\d+) ", job.output())
        assert told == [("is", "1"), ("was", "1")], job.output()
        assert not (tmp_path / "called").exists()
        saved = job.run_collector(tmp_path / "ncclspy-snapshots")
        assert saved.returncode == 0
        assert "warning STRAGGLER: Rank 1 spends" in saved.stdout
