"""Helpers for tests that start real processes.

with Job(tmp_path) as job:
    job.start_ranks([program, "argument"], ranks=4)
    job.watch(guilty=[2])  # Any report that names another rank now fails the test.
    report = job.wait_for_verdict("missing")
    job.kill()
    assert job.collect()["verdict"]["culprits"] == [2]
"""

from harness.blame import WrongBlame
from harness.job import Job, free_port
from harness.paths import BUILD, COLLECT, NCCLSPY, PRELOAD, ROOT, SIM, TORCH_PYTHON
from harness.waiting import DEADLINE, wait_for

__all__ = [
    "BUILD",
    "COLLECT",
    "DEADLINE",
    "NCCLSPY",
    "PRELOAD",
    "ROOT",
    "SIM",
    "TORCH_PYTHON",
    "Job",
    "WrongBlame",
    "free_port",
    "wait_for",
]
