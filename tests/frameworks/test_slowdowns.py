"""How closely the loss is measured is for `scripts/bench slowdown` to say."""

import re

import pytest

from frameworks.running import is_at_line
from frameworks.slowed import slowed_job

pytestmark = pytest.mark.suite("frameworks")


def test_run_tells_of_a_slow_rank_once_and_again_at_the_end(tmp_path):
    pace = {"seconds": 0.1, "rank": 3, "factor": 3, "steps": 60}
    flags = ["--stall-after=3", "--kill-after=60"]
    with slowed_job(tmp_path, "paced_ddp", "host", **pace, flags=flags) as job:
        job.stall_after = 3
        job.wait_for_success()
        told = re.findall(r"ncclspy: the job (is|was) slow\. Rank (\d+) spends", job.printed())
        assert told == [("is", "3"), ("was", "3")], job.printed()

        report = job.saved_report()
        assert len({rank["host"] for rank in report["ranks"]}) == 2
        slowdown = report["slowdown"]
        assert (report["verdict"]["kind"], report["verdict"]["culprits"]) == ("healthy", [])
        assert (slowdown["pattern"], slowdown["ranks"]) == ("slow_rank", [3])
        assert is_at_line(slowdown["stretch"]["from"], "before_slow_work")
        assert is_at_line(slowdown["stretch"]["to"], "after_slow_work")


def test_a_heavy_stage_is_named_by_gpu_times(tmp_path):
    pace = {"seconds": 0.02, "rank": 2, "factor": 3, "steps": 20}
    with slowed_job(tmp_path, "paced_pipeline", "markers", **pace) as job:
        job.wait_for_success()
        slowdown = job.saved_report()["slowdown"]
        assert (slowdown["pattern"], slowdown["ranks"]) == ("slow_stage", [2])
        assert is_at_line(slowdown["stretch"]["to"], "after_slow_work")
