from scenarios.running import Verdict, call_of, passes_through


def told(report):
    verdict = report["verdict"]
    fixes = [finding["fix"] for finding in report["findings"]]
    return " ".join([verdict["summary"], *verdict["reasons"], verdict.get("next_step", ""), *fixes])


def test_calls_in_a_group_that_never_ended_were_not_issued(job):
    job.launch("CallThatNeverRuns", "open-group", culprit=0)
    job.wait_for_output("at hang")
    report = job.expect(Verdict("missing", [0], "GROUP_NOT_ENDED", index=8))
    assert report["communicators"][0]["members"][0]["collectives"] == 7


def test_group_that_is_open_for_longer_than_can_be_tracked(job):
    job.launch("CallThatNeverRuns", "open-group", culprit=0, env={"STEPS": 40_000})
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [0], "GROUP_NOT_ENDED"))


def test_call_that_was_captured_and_not_run(job):
    job.launch("CallThatNeverRuns", "capture", culprit=3)
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [3], "CALL_CAPTURED", index=8))


def test_skipped_split_is_no_matter_of_order(job):
    job.launch("SkippedSplit", culprit=1)
    report = job.expect(Verdict("deadlock", [1], "SPLIT_SKIPPED"))
    assert "NCCL_SPLIT_NOCOLOR" in told(report) and "batch_isend_irecv" not in told(report)


def test_rank_that_aborts_alone(job):
    job.launch("LoneAbort", culprit=0)
    report = job.expect(Verdict("missing", [0], "RANK_IN_TEARDOWN", index=11))
    assert "CommAbort alone" in told(report) and report["verdict"]["rule"] == "omission"


def test_two_threads_on_one_communicator(job):
    job.launch("TwoThreads", culprit=2)
    job.wait_until(lambda report: "Two threads" in told(report))
    job.expect(Verdict("mismatch", [2], "CALL_MISMATCH", index=11))


def test_skipped_block_is_reported_where_the_lines_first_differ(job):
    job.launch("SkippedBlock", culprit=1)
    report = job.expect(Verdict("mismatch", [1], index=55))
    assert passes_through(call_of(report, 0), "adapter")
    assert "#60" in told(report)


def test_lone_split_is_not_the_majoritys_omission(job):
    job.launch("ExtraSplit", culprit=2)
    job.expect(Verdict("deadlock", [2], "DEADLOCK"))
