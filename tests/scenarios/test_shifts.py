import re

import pytest

from scenarios.running import (
    PATIENT,
    Verdict,
    all_have_issued,
    assert_no_fault,
    call_of,
    codes,
    finding,
    passes_through,
)

FREE = {"NCCLSPY_SIM_FREE": 1}


@pytest.mark.parametrize("ranks", [2, 4])
def test_skipped_call_is_reported_and_not_the_later_hang(job, ranks):
    job.launch("SilentShift", "skip", ranks=ranks, culprit=1)
    report = job.expect(Verdict("mismatch", [1], "CALL_SKIPPED", index=1000))
    assert passes_through(call_of(report, 0), "skipped")


@pytest.mark.parametrize("ranks", [2, 4])
def test_extra_call_is_reported_and_not_the_later_hang(job, ranks):
    job.launch("SilentShift", "extra", ranks=ranks, culprit=0)
    report = job.expect(Verdict("mismatch", [0], "CALL_EXTRA", index=1000))
    assert passes_through(call_of(report, 0), "extra")


def test_skip_at_call_1000_of_ten_million_is_exact_with_the_default_segment(job):
    job.launch("SilentShift", "skip", ranks=3, culprit=2, env={**FREE, "CALLS": 10_000_000})
    job.wait_for_output("at hang", times=3)
    report = job.expect(Verdict("mismatch", [2], "CALL_SKIPPED", index=1000))
    assert "last_index" not in report["verdict"]["first_divergence"]
    assert passes_through(call_of(report, 0), "skipped")
    counts = [member["collectives"] for member in report["communicators"][0]["members"]]
    assert counts == [10_000_001, 10_000_001, 10_000_000]


def test_shift_in_a_running_job_is_a_warning(job):
    job.launch("SilentShiftWhileRunning", "skip", ranks=3, culprit=1)
    # Until the third rank is past the skip, it is one against one and nobody is named.
    job.wait_until(all_have_issued(1100, ranks=3), stall_after=PATIENT)
    report = job.wait_until(lambda r: "CALLS_SHIFTED" in codes(r, "warning"), stall_after=PATIENT)
    assert_no_fault(report, may_warn=True)
    assert finding(report, "CALLS_SHIFTED")["ranks"] == [1]


def assert_range_holds(report, index):
    divergence = report["verdict"]["first_divergence"]
    assert divergence["index"] <= index <= divergence["last_index"]
    assert divergence["last_index"] - divergence["index"] < index / 10


def test_shift_without_a_pattern_gets_a_range(job):
    job.launch("SilentShiftWithoutPattern", ranks=3, culprit=1, env=FREE)
    job.wait_for_output("at hang", times=3)
    report = job.expect(Verdict("mismatch", [1]))
    assert_range_holds(report, int(re.search(r"skipped call (\d+)", job.output())[1]))


def test_wrong_data_without_a_pattern_gets_a_range(job):
    job.launch("WrongDataWithoutPattern", ranks=3, culprit=0, env=FREE)
    job.wait_for_success()
    assert_range_holds(job.expect_now(Verdict("mismatch", [0])), 60_000)


def test_traffic_without_a_pattern_is_healthy(job):
    job.launch("WrongDataWithoutPattern", ranks=3, env=FREE)
    job.ends_healthy()


def test_skipped_graph_replay(job):
    job.launch("SkippedGraphReplay", culprit=2)
    report = job.expect(Verdict("mismatch", [2], index=1 + 10 * 3 + 1))
    assert call_of(report, 0)["from_graph"]
    assert passes_through(call_of(report, 0), "replay")


def test_graph_replays_count_as_their_calls(job):
    job.launch("SkippedGraphReplay")
    members = job.ends_healthy()["communicators"][0]["members"]
    assert [member["collectives"] for member in members] == [1 + 20 * 3] * 4
