import pytest

from scenarios.running import Verdict, assert_no_fault, call_of, passes_through

FREE = {"NCCLSPY_SIM_FREE": 1}
SMALL = {"NCCLSPY_SEGMENT_SIZE": "256K"}


def test_rank_in_every_mismatching_pair_is_the_culprit(job):
    job.launch("RoutedTokens", culprit=1, env=FREE)
    job.wait()
    report = job.expect_now(Verdict("mismatch", [1], index=25))
    assert report["verdict"]["tie_breaker"] == "common_peer"
    assert report["verdict"]["confidence"] == "certain"
    assert len([f for f in report["findings"] if f["severity"] == "error"]) == 1


@pytest.mark.parametrize("step", [12, 19, 25, 29])
def test_sizes_that_repeat_by_chance_blame_nobody(job, step):
    job.launch("RoutedTokens", "one-peer", culprit=1, guilty=[], env={**FREE, "FAULTY_STEP": step})
    job.wait()
    job.expect_now(Verdict("mismatch", [], index=step))


def test_difference_after_the_last_checkpoint_and_before_the_ring_is_found(job):
    job.launch("RoutedTokens", culprit=2, env={**FREE, **SMALL, "STEPS": 5100, "FAULTY_STEP": 4900})
    job.wait()
    divergence = job.expect_now(Verdict("mismatch", [2]))["verdict"]["first_divergence"]
    assert divergence["index"] <= 4900 <= divergence["last_index"]


def test_hashes_vouch_for_calls_that_match(job):
    job.launch("RoutedTokens", env={**FREE, **SMALL, "STEPS": 5100})
    report = job.ends_healthy(stall_after=600)
    assert (report["verdict"]["confidence"], report["gaps"]) == ("certain", [])


def test_all_to_all_pairs_with_the_same_sends_and_receives(job):
    job.launch("AllToAllInTwoForms")
    job.ends_healthy()


@pytest.mark.parametrize("culprit", [1, 2])
def test_absent_rank_is_found_in_either_form_of_all_to_all(job, culprit):
    job.launch("AllToAllInTwoForms", culprit=culprit)
    job.expect(Verdict("missing", [culprit], index=10))


@pytest.mark.parametrize("what", ["send", "receive"])
def test_transfer_with_a_new_peer_is_the_callers_fault(job, what):
    job.launch("RingWithWrongPeer", what, ranks=5, culprit=1)
    report = job.expect(Verdict("mismatch", [1], "P2P_WRONG_PEER"))
    assert "rank 3" in report["verdict"]["summary"]


def test_skipped_send_is_reported_and_not_the_last_receive(job):
    job.launch("SkippedSend", ranks=2, culprit=0)
    report = job.expect(Verdict("mismatch", [0], "CALL_SKIPPED", index=26))
    assert passes_through(call_of(report, 1), "second-tensor")


def test_transfers_that_a_full_table_left_out_are_not_missing(job):
    job.launch("GatherAndScatter", ranks=72, env={**FREE, **SMALL})
    job.watch_healthy(600)
    job.wait_for_output("at hang", times=72)
    report = job.wait_until(lambda report: report["verdict"]["kind"] != "healthy")
    assert_no_fault(report, kinds=("idle",), may_warn=True)
    assert "All calls match" not in report["verdict"]["summary"]
    assert any("table of peers" in gap for gap in report["gaps"])


def test_gather_and_scatter_pair_with_the_same_sends_and_receives(job):
    job.launch("RootedCallsInTwoForms")
    job.ends_healthy()


def test_server_is_not_blamed_when_all_its_workers_change(job):
    job.launch("WorkersChangeTogether", guilty=[1, 2, 3], env=FREE)
    job.wait()
    verdict = job.collect()["verdict"]
    assert (verdict["kind"], verdict["tie_breaker"]) == ("mismatch", "usual_arguments")
    assert 0 not in verdict["culprits"]


def test_newcomer_that_is_late_is_no_wrong_peer(job):
    job.launch("LateNewcomer", culprit=3)
    job.expect(Verdict("missing", [3]))
