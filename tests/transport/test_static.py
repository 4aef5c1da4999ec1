"""A program with NCCL linked in, whose calls only the profiler interface shows."""

import pytest

from transport.steps import links_of, names_a_place

STATIC = {"program": "steps_job_static"}
DATA = {"NCCLSPY_SIM_STEPS_ONLY": 0}


def test_without_the_counters_it_is_not_seen(job):
    job.run("all-reduce", {"NCCLSPY_TRANSPORT": 0}, **STATIC)
    job.wait_for_success()
    assert not list(job.segments.glob("*.segment"))


@pytest.mark.parametrize("version", [22705, 23203])
@pytest.mark.parametrize(("pattern", "calls"), [("two-comms", [5] * 8), ("all-to-all", [0] * 4)])
def test_a_healthy_job_is_counted_and_its_limits_are_a_gap(job, version, pattern, calls):
    job.run(pattern, {"NCCLSPY_SIM_NCCL_VERSION": version}, **STATIC)
    job.wait_for_success()
    report = job.collect()
    assert (report["verdict"]["kind"], report["findings"]) == ("healthy", [])
    assert [m["collectives"] for c in report["communicators"] for m in c["members"]] == calls
    assert ["linked statically" in gap for gap in report["gaps"]] == [True]


@pytest.mark.parametrize("version", [22705, 23203])
@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("all-reduce --odd-sleep-ms=-1", "missing"),
        ("ring --odd-sleep-ms=-1", "missing"),
        ("all-reduce --odd-count=999", "mismatch"),
    ],
)
def test_the_rank_that_differs_is_named_with_the_line(job, version, arguments, kind):
    env = DATA | {"NCCLSPY_SIM_NCCL_VERSION": version}
    job.run(f"{arguments} --odd-rank=2 --odd-round=3", env, **STATIC)
    job.wait_for_output("issued round 3", 3)
    verdict = job.wait_for_verdict(kind, [2])["verdict"]
    assert verdict["first_divergence"]["index"] == 3
    stack = verdict["first_divergence"]["calls"][0]["stack"]
    assert "main" in [frame.get("function") for frame in stack]


def test_a_stuck_link_is_named(job):
    job.run("all-reduce --graph=1", {"NCCLSPY_SIM_LINK": "lose:3:2:2:3"}, **STATIC)
    job.wait_for_output("issued round 3", 4)
    assert links_of(job.wait_for_report(names_a_place)["verdict"]) == [(2, 3)]
