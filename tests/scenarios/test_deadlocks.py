import pytest

from scenarios.running import STALL_AFTER, Verdict, all_have_issued, codes, passes_through, waits


def cycle_passes_through(report, rank, label):
    return any(
        wait["in_cycle"] and rank in wait["waiting"] and passes_through(wait["call"], label)
        for wait in report["verdict"]["waits"]
    )


@pytest.mark.parametrize(("ranks", "waiting"), [(2, "queued"), (4, "queued"), (3, "sync")])
def test_communicators_in_opposite_orders(job, ranks, waiting):
    job.launch("OppositeOrder", waiting, ranks=ranks, culprit=1)
    report = job.expect(Verdict("deadlock", [1], "DEADLOCK"))
    assert {(0, 1), (1, 0)} <= waits(report)
    assert cycle_passes_through(report, 0, "on-first")
    assert cycle_passes_through(report, 1, "on-second")


def test_opposite_order_that_did_not_deadlock_is_a_warning(job):
    job.launch("OppositeOrder", "streams", culprit=1, guilty=[])
    assert "ORDER_HAZARD" in codes(job.ends_healthy(may_warn=True), "warning")


def test_opposite_order_that_did_not_deadlock_does_not_take_the_blame_for_a_later_hang(job):
    job.launch("OppositeOrder", "streams", culprit=1, guilty=[3], rank_env={3: {"STUCK": 1}})
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [3], "RANK_MISSING"))


def test_one_order_on_several_streams_is_no_hazard(job):
    job.launch("OppositeOrder", "streams")
    job.ends_healthy()


@pytest.mark.parametrize("state", ["connected", "unconnected"])
def test_every_rank_sends_before_it_receives(job, state):
    job.launch("SendBeforeReceive", state, ranks=3)
    report = job.expect(Verdict("deadlock", [], "DEADLOCK"))
    assert waits(report) == {(0, 1), (1, 2), (2, 0)}
    assert all(cycle_passes_through(report, rank, "send-first") for rank in range(3))


def test_small_sends_before_receives_complete(job):
    job.launch("SendBeforeReceive", "small", ranks=3)
    job.ends_healthy(may_warn=True)


def test_collective_against_a_send(job):
    job.launch("CollectiveAgainstSend", ranks=2, culprit=1)
    report = job.expect(Verdict("deadlock", [1], "DEADLOCK"))
    assert cycle_passes_through(report, 0, "blocked-send")
    assert cycle_passes_through(report, 1, "early-barrier")


def test_send_that_may_have_been_buffered_never_convicts_its_sender(job):
    job.launch("CollectiveAgainstSend", "medium", ranks=2, culprit=1)
    job.wait_until(all_have_issued(8, 2))
    job.outlast_stall_after()
    job.kill()
    verdict = job.collect(stall_after=STALL_AFTER)["verdict"]
    assert 0 not in verdict["culprits"] or verdict["confidence"] != "certain"
