"""Each framework trains, evaluates and saves checkpoints, and ncclspy has nothing to say."""

import re

import pytest

from frameworks.running import RECIPES
from harness.findings import problems

pytestmark = pytest.mark.suite("frameworks")


@pytest.mark.parametrize("name", RECIPES)
def test_a_healthy_job_is_left_in_peace(launch, name):
    job = launch(name)
    job.wait_for_end()
    assert job.had_real_delay or job.printed() == ""
    assert "loopback_only" not in job.output()

    # It was a real job: it learnt something, saved it, and every rank was recorded.
    first, last = re.search(r"loss went from ([\d.]+) to ([\d.]+)", job.output()).groups()
    assert float(last) < 0.9 * float(first)
    assert any(file.is_file() for file in (job.folder / "output").rglob("*"))
    report = job.saved_report()
    assert len(report["ranks"]) == job.ranks

    verdict = report["verdict"]
    assert (verdict["kind"], verdict["confidence"]) == ("healthy", "certain"), verdict
    # Lightning's first process does not wait for the others, so they may not have exited yet.
    assert "ended cleanly" in verdict["summary"], verdict
    assert problems(report) == []
    assert report["gaps"] == []

    sites = re.findall(r"^  \d[\d, to]*  [\d, -]+  (\S+:\d+ .*)", job.saved_as("text"), re.M)
    assert len(set(sites)) == len(sites) > 1, sites
    assert any(site.startswith((job.script.name, "megatron_gpt.py")) for site in sites), sites

    # Processes that write checkpoints are a job of their own.
    everything = job.saved_report("--all")
    for one in (everything, *everything.get("other_jobs", [])):
        assert (one["verdict"]["kind"], one["gaps"]) == ("healthy", [])
