"""Jobs that use only Gloo, with nothing simulated, on each release of PyTorch that is supported."""

import contextlib
import os
from pathlib import Path

import pytest

from harness import TORCH_PYTHON, Job
from harness.findings import findings_but_slowdowns
from harness.paths import CACHE
from harness.reports import check_schema

pytestmark = pytest.mark.suite("torch")

SCRIPT = Path(__file__).parent / "jobs/gloo_only.py"
RELEASES = {
    "2.1": CACHE / "torch-2.1/bin/python",
    "2.10": CACHE / "torch-2.10/bin/python",
    "newest": TORCH_PYTHON,
}
on_each_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start_job(release, case, store=None, **env):
            env |= {
                "GLOO_SOCKET_IFNAME": "lo",
                "OMP_NUM_THREADS": 1,
                "PYTHONDONTWRITEBYTECODE": None,
            }
            env["PATH"] = f"{CACHE}/tools/bin:{os.environ['PATH']}"  # For py-spy.
            job = stack.enter_context(Job(tmp_path, env))
            job.start([RELEASES[release], SCRIPT, case, store or job.port])
            return job

        yield start_job


def outcome(report):
    check_schema(report)
    return report["verdict"]["kind"], report["verdict"]["culprits"]


def is_at(stacked, label):
    lines = SCRIPT.read_text().splitlines()
    return lines[stacked["user_frame"]["line"] - 1].endswith(f"# line: {label}")


@on_each_release
@pytest.mark.parametrize("store", [None, "file"], ids=["tcp", "file"])
def test_a_healthy_job_gets_its_results_and_is_recorded_whole(start, release, store):
    job = start(release, "healthy", store)
    job.watch_healthy(stall_after=5)
    job.wait_for_success()
    report = job.collect()
    assert outcome(report) == ("healthy", [])
    assert (report["gaps"], report.get("other_jobs", [])) == ([], [])
    assert findings_but_slowdowns(report) == []
    world, pair = report["communicators"]
    assert (world["name"], world["backend"], world["size"]) == ("gloo world", "gloo", 3)
    assert [member["rank"] for member in pair["members"]] == [1, 2]
    (counts,) = {(member["collectives"], member["completed"]) for member in world["members"]}
    assert counts[0] == counts[1] == (25 if release == "2.1" else 27)
    assert [member["sends"] for member in world["members"]] == [4, 2, 2]


@pytest.mark.parametrize(
    ("release", "case", "kind"),
    [
        *((release, "stuck", "missing") for release in RELEASES),
        *((release, "other_call", "mismatch") for release in RELEASES),
        *((release, "monitored_barrier", "missing") for release in RELEASES),
        *((release, "no_new_group", "init") for release in RELEASES),
        ("2.1", "other_root", "mismatch"),
        ("newest", "other_root", "mismatch"),
        ("newest", "no_send", "missing"),
        ("newest", "listeners", "missing"),
    ],
)
def test_a_hang_names_rank_1_live_and_after_sigkill(start, release, case, kind):
    job = start(release, case)
    live = job.wait_for_verdict(kind, [1], stall_after=2)
    assert "gloo" in live["verdict"]["first_divergence"]["communicator_name"]
    if kind != "mismatch":
        assert is_at(live["ranks"][1]["inspection"]["stacks"][0], "hang")
    job.kill()
    assert outcome(job.collect(stall_after=2)) == (kind, [1])


@pytest.mark.parametrize(
    ("release", "case", "kind"),
    [
        *((release, "raises", "crashed") for release in RELEASES),
        *((release, "times_out", "missing") for release in RELEASES),
        ("2.10", "other_size", "mismatch"),
        ("newest", "leaves", "missing"),
    ],
)
def test_ranks_whose_call_breaks_are_victims(start, release, case, kind):
    job = start(release, case)
    assert job.wait() == [1]
    report = job.collect(stall_after=10)
    assert outcome(report) == (kind, [1]), report["verdict"]
    assert ("exception" in report["verdict"]) == (case == "raises")
    if case == "raises":
        assert is_at(report["verdict"]["exception"], "raise")


@pytest.mark.parametrize(
    ("release", "late"), [("2.1", 0), ("2.10", 2), ("newest", 0), ("newest", 1)]
)
def test_a_rank_before_the_rendezvous_is_named_with_its_line(start, release, late):
    job = start(release, f"late_rank_{late}")
    report = job.wait_for_verdict("init", [late], stall_after=2)
    assert is_at(report["ranks"][late]["inspection"]["stacks"][0], "hang")
    job.kill()
    assert outcome(job.collect(stall_after=2)) == ("init", [late])


@on_each_release
def test_the_step_is_the_optimizers(start, release):
    job = start(release, "closures")
    job.watch([1], stall_after=2)
    verdict = job.wait_for_report(
        lambda report: report["verdict"].get("advice") and report["verdict"].get("step"),
        stall_after=2,
    )["verdict"]
    assert verdict["step"] == {"number": 5, "is_over": False, "counted_by": "optimizer_steps"}
    assert is_at(verdict["first_divergence"]["calls"][0], "backward")


def test_the_holder_of_a_lock_is_the_odd_one_out(start):
    report = start("newest", "lock").wait_for_verdict("missing", [1], stall_after=2)
    assert (report["verdict"]["code"], report["verdict"]["confidence"]) == (
        "UNRECORDED_WAIT",
        "likely",
    )


def test_a_server_that_awaits_requests_is_idle(start):
    job = start("newest", "server")
    job.watch_healthy(stall_after=2)
    job.wait_for_verdict("idle", stall_after=2)


def test_the_switch_leaves_such_a_job_unrecorded(start):
    job = start("newest", "healthy", NCCLSPY_TORCH=0)
    job.wait_for_success()
    assert not job.segments.exists()


@on_each_release
def test_a_slow_rank_is_named_and_not_one_whose_loader_is_waited_for_meanwhile(start, release):
    job = start(release, "slow")
    job.wait_for_success()
    report = job.collect()
    assert outcome(report) == ("healthy", [])
    assert (report["slowdown"]["pattern"], report["slowdown"]["ranks"]) == ("slow_rank", [1])
    assert is_at(report["slowdown"]["stretch"]["to"], "after_slow_work")
