import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from harness.paths import CACHE
from harness.reports import AWKWARD, INVALID_UTF8, SAMPLES, sample_report

needs_promtool = pytest.mark.suite("formats")


def series_of(*arguments, **options):
    text = sample_report("prometheus", *arguments, **options)
    samples = [line.rsplit(" ", 1) for line in text.split("\n")[:-1] if not line.startswith("#")]
    assert len(dict(samples)) == len(samples), "a series is repeated"
    return {name: float(value) for name, value in samples}


def promtool(*arguments, text=""):
    command = [CACHE / "promtool/promtool", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_covers_every_job_although_their_ids_are_equal():
    series = series_of("healthy", "missing")
    first, second = 'job_id="4711",attempt="0"', 'job_id="4711~2",attempt="0"'
    assert series[f'ncclspy_job_verdict{{{first},kind="healthy"}}'] == 1
    assert series[f'ncclspy_job_verdict{{{second},kind="healthy"}}'] == 0
    assert series[f'ncclspy_job_verdict{{{second},kind="missing"}}'] == 1
    assert series[f"ncclspy_job_wait_seconds{{{second}}}"] == 42
    assert series[f"ncclspy_job_culprit_rank{{{first}}}"] == -1
    assert series[f"ncclspy_job_culprit_rank{{{second}}}"] == 0
    assert series[f'ncclspy_job_ranks{{{second},state="alive"}}'] == 4
    assert series[f"ncclspy_job_collectives_total{{{first}}}"] == 4 * 199006


def test_a_slowdown_has_its_pattern_loss_and_rank():
    series = series_of("slow", "healthy")
    slow, healthy = 'job_id="4711",attempt="0"', 'job_id="4711~2",attempt="0"'
    lost = {name: value for name, value in series.items() if "lost_fraction" in name and value}
    assert lost == {f'ncclspy_job_lost_fraction{{{slow},pattern="slow_rank"}}': 0.23}
    assert [series[f"ncclspy_job_slow_rank{{{job}}}"] for job in (slow, healthy)] == [3, -1]


def test_without_jobs_it_still_shows_that_the_collector_ran():
    assert series_of() == {"ncclspy_collection_timestamp_seconds": 1.8e9, "ncclspy_jobs": 0}


def test_label_sets_are_bounded():
    assert series_of("crowded", ranks=200).keys() == series_of("healthy", ranks=1).keys()
    many = series_of(*["healthy"] * 100, text="x" * 1000)
    assert many["ncclspy_jobs"] == 100
    assert sum(name.startswith("ncclspy_job_wait_seconds") for name in many) == 64
    assert max(map(len, many)) < 200


@needs_promtool
@pytest.mark.parametrize("text", ["", AWKWARD, AWKWARD[-25:], INVALID_UTF8, "\\" * 99])
def test_promtool_accepts_the_metrics(text):
    metrics = sample_report("prometheus", *SAMPLES, text=text)
    assert metrics.replace("\n", "").isprintable()
    promtool("check", "metrics", text=metrics)


@needs_promtool
def test_the_example_rules_alert_when_they_should():
    promtool("check", "rules", ROOT / "docs/alerts.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))
