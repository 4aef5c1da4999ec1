import pytest

from scenarios.running import Verdict, all_have_issued, call_of, location, passes_through

COMPLETES = {"NCCLSPY_SIM_MISMATCH": "complete"}
FREE = {"NCCLSPY_SIM_FREE": 1}


@pytest.mark.parametrize(
    ("argument", "wrong", "right"),
    [
        ("op", "AllReduce", "Reduce"),
        ("count", 65, 64),
        ("dtype", "int32", "float32"),
        ("reduction", "max", "sum"),
        ("root", 2, 0),
    ],
)
def test_changed_argument(job, argument, wrong, right):
    job.launch("ChangedArgument", argument, culprit=2)
    job.wait_until(all_have_issued(31, ranks=4))
    report = job.expect(Verdict("mismatch", [2], "CALL_MISMATCH", index=31))
    assert report["verdict"]["confidence"] == "certain"
    assert call_of(report, 2)[argument] == wrong
    assert passes_through(call_of(report, 2), "other-op" if argument == "op" else "reduce")
    assert call_of(report, 0)[argument] == right
    assert call_of(report, 0)["ranks"] == [0, 1, 3]


@pytest.mark.parametrize("culprit", [0, 1])
def test_of_two_ranks_the_one_that_left_the_pattern_is_blamed(job, culprit):
    job.launch("BarrierInErrorHandler", ranks=2, culprit=culprit)
    report = job.expect(Verdict("mismatch", [culprit], index=101))
    assert report["verdict"]["confidence"] == "likely"
    assert passes_through(call_of(report, culprit), "handler")
    assert passes_through(call_of(report, 1 - culprit), "first-bucket")
    # Both calls go through one wrapper, so the text must name its callers.
    assert "{}:{} ".format(*location("first-bucket")) in job.text()


def test_two_ranks_without_a_pattern_are_both_shown_and_neither_blamed(job):
    job.launch("FirstCallsDiffer", ranks=2)
    report = job.expect(Verdict("mismatch", [], "CALL_MISMATCH", index=1))
    assert [call_of(report, rank)["count"] for rank in (0, 1)] == [8, 9]


def test_mismatch_that_completed_long_before_the_end(job):
    job.launch("WrongDataLongAgo", ranks=3, culprit=1, env=FREE)
    job.wait_for_success()
    report = job.expect_now(Verdict("mismatch", [1], "SILENT_MISMATCH", index=20))
    assert call_of(report, 1)["count"] == 15
    assert passes_through(call_of(report, 1), "wrong-data")


def test_mismatch_that_completed_with_real_transfers(job):
    job.launch("ChangedArgument", "count", culprit=3, env=COMPLETES)
    job.wait_for_success()
    job.expect_now(Verdict("mismatch", [3], "SILENT_MISMATCH", index=31))


def pair(report):
    divergence = report["verdict"]["first_divergence"]
    return divergence.get("sender"), divergence.get("receiver")


def test_all_to_all_with_a_wrong_size(job):
    job.launch("AllToAllFault", "size", culprit=2)
    report = job.expect(Verdict("mismatch", [2], "P2P_MISMATCH", index=9))
    assert pair(report) == (2, 0)
    assert (call_of(report, 2)["count"], call_of(report, 0)["count"]) == (121, 120)
    assert passes_through(call_of(report, 2), "dispatch")


def test_all_to_all_with_a_missing_send(job):
    job.launch("AllToAllFault", "partner", culprit=2)
    report = job.expect(Verdict("missing|mismatch|deadlock", [2], index=9))
    assert pair(report) == (2, 0)


@pytest.mark.parametrize("culprit", [0, 1])
def test_send_and_receive_of_different_sizes(job, culprit):
    job.launch("PipelineFault", "size", ranks=2, culprit=culprit)
    report = job.expect(Verdict("mismatch", [culprit], "(P2P|SILENT)_MISMATCH", index=9))
    assert pair(report) == (0, 1)
    assert passes_through(call_of(report, 0), "forward")
    assert passes_through(call_of(report, 1), "await-forward")


def test_receive_without_a_send(job):
    job.launch("PipelineFault", "partner", ranks=2, culprit=0)
    report = job.expect(Verdict("missing|mismatch|deadlock", [0], index=9))
    assert pair(report) == (0, 1)
    assert passes_through(call_of(report, 1), "await-forward")


@pytest.mark.parametrize("ranks", [2, 4])
def test_epoch_that_ends_early(job, ranks):
    job.launch("EpochEndsEarly", ranks=ranks, culprit=1)
    report = job.expect(Verdict("mismatch", [1], index=2 * 21 + 19))
    assert passes_through(call_of(report, 1), "end-of-epoch")


def test_rank_that_misses_the_first_evaluation(job):
    job.launch("MissesFirstEvaluation", culprit=3)
    report = job.expect(Verdict("mismatch", [3], index=61))
    assert passes_through(call_of(report, 0), "evaluate")
    assert "first" in call_of(report, 0)["note"]
