import pytest

from scenarios.running import (
    Verdict,
    all_have_issued,
    call_of,
    finding,
    passes_through,
    wait_for_exits,
    waits,
)

PROGRESS = {"NCCLSPY_GPU_PROGRESS": 1}


@pytest.mark.parametrize("culprit", [0, 3])
def test_stuck_rank(job, culprit):
    job.launch("RankStops", "hang", culprit=culprit)
    job.wait_until(all_have_issued(21, ranks=3))
    report = job.expect(Verdict("missing", [culprit], "RANK_MISSING", index=21))
    others = [rank for rank in range(4) if rank != culprit]
    assert call_of(report, 1)["ranks"] == others
    assert passes_through(call_of(report, 1), "awaited")
    assert waits(report) == {(rank, culprit) for rank in others}


@pytest.mark.parametrize("env", [{}, PROGRESS], ids=["host records", "GPU progress"])
def test_stuck_rank_after_the_watchdog_killed_its_victims(job, env):
    ranks = job.launch("RankStops", "hang", culprit=2, env=env)
    job.expect_live(Verdict("missing", [2], index=21))
    job.open("timeout")
    wait_for_exits(ranks[:2] + ranks[3:])
    job.expect(Verdict("missing", [2], "RANK_MISSING", index=21))


@pytest.mark.parametrize(
    ("how", "kind", "code"),
    [
        ("exit", "missing", "RANK_EXITED_EARLY"),
        ("destroy", "missing", "RANK_IN_TEARDOWN"),
        ("abort", "missing", "RANK_IN_TEARDOWN"),
        ("fail", "crashed", "RANK_CRASHED"),
        ("kill", "crashed", "RANK_CRASHED"),
    ],
)
def test_rank_that_leaves(job, how, kind, code):
    job.launch("RankStops", how, culprit=1)
    job.wait_until(all_have_issued(21, ranks=3))
    job.outlast_stall_after()
    job.expect(Verdict(kind, [1], code))


def test_rank_whose_destroy_returned_because_it_is_alone_on_its_host(job):
    job.launch("RankStops", "destroy", culprit=1, rank_env={1: {"NCCL_HOSTID": "its own"}})
    job.wait_for_output("at hang")
    job.expect(Verdict("missing", [1], "RANK_IN_TEARDOWN"))


@pytest.mark.parametrize("how", ["destroy", "abort"])
def test_rank_that_closes_its_connections_is_the_cause_of_the_network_errors(job, how):
    env = {"NCCLSPY_SIM_ASYNC_ERROR": "21:0,2,3"}
    own_host = {1: {"NCCL_HOSTID": "its own"}}
    ranks = job.launch("RankStops", how, culprit=1, env=env, rank_env=own_host)
    job.wait_for_output("at hang")
    wait_for_exits([ranks[0], *ranks[2:]])
    job.expect(Verdict("missing", [1], "RANK_IN_TEARDOWN", index=21))


def test_victims_lead_to_the_culprit_through_four_kinds_of_communicator(job):
    job.launch("FourKindsOfParallelism", ranks=16, guilty=[5], rank_env={5: {"STUCK": 1}})
    job.wait_for_output("at hang")
    # Tensor, expert, data and pipeline edges in turn.
    chain = {(4, 5), (6, 4), (2, 6), (14, 6)}
    job.wait_until(lambda report: chain <= waits(report))
    report = job.expect(Verdict("missing", [5]))
    [partner] = [wait for wait in report["verdict"]["waits"] if 4 in wait["waiting"]]
    assert passes_through(partner["call"], "tensor")
    assert {waiting for waiting, _ in waits(report)} == set(range(16)) - {5}


def test_independent_culprits_are_all_named(job):
    stuck = {"STUCK": 1}
    job.launch("FourKindsOfParallelism", ranks=16, guilty=[0, 7], rank_env={0: stuck, 7: stuck})
    job.wait_for_output("at hang", times=2)
    job.expect(Verdict("missing", [0, 7]))


def test_chain_behind_queued_calls(job):
    job.launch("ChainBehindQueuedCalls", ranks=6, culprit=3)
    job.wait_for_output("at hang")
    job.wait_until(lambda report: {waiting for waiting, _ in waits(report)} == {0, 1, 2, 4, 5})
    report = job.expect(Verdict("missing", [3], index=5))
    assert {(2, 3), (0, 2), (4, 2)} <= waits(report)


@pytest.mark.parametrize("env", [{}, PROGRESS], ids=["polls", "GPU progress"])
def test_collective_that_finishes_on_only_some_ranks(job, env):
    ranks = job.launch(
        "OneElementAllReduce", "watchdog", env={"NCCLSPY_SIM_STALL": "21:1,2", **env}
    )
    job.wait_for_output("at hang", times=2)
    stalled = Verdict("stalled", [], "OPERATION_STALLED")
    job.expect_live(stalled)
    job.open("timeout")
    wait_for_exits(ranks[1:3])
    job.expect(stalled)


def test_rank_that_a_collective_stalled_on_is_not_missing_from_the_next_even_at_first(job):
    job.launch("TrainingUnderWatchdog", env={"NCCLSPY_SIM_STALL": "21:1"})
    job.expect(Verdict("stalled", [], "OPERATION_STALLED"))


@pytest.mark.parametrize("why", ["caller", "other-communicator", "graph"])
def test_rank_that_waits_for_its_gpu_is_stalled_whatever_else_is_polled(job, why):
    job.launch("PollsThatVouchForNothing", why, guilty=[1], env={"NCCLSPY_SIM_STALL": "20:1"})
    report = job.expect_live(Verdict("stalled", [], "OPERATION_STALLED", index=20))
    assert "CUDA synchronisation" in report["verdict"]["reasons"][0]
    job.kill()
    assert job.collect(stall_after=0.3)["verdict"]["confidence"] == "likely"


def test_collective_that_all_started_points_at_the_transport(job):
    job.launch("OneElementAllReduce", env={"NCCLSPY_SIM_STALL": "21:0,1,2,3", **PROGRESS})
    report = job.expect(Verdict("stalled", [], "OPERATION_STALLED", index=21))
    assert passes_through(call_of(report, 0), "one-element")
    advice = finding(report, "OPERATION_STALLED")["fix"] + report["verdict"].get("next_step", "")
    assert all(check in advice for check in ("ACS", "GID", "version"))


def test_stall_that_left_no_trace_looks_idle_and_says_what_would_tell(job):
    job.launch("OneElementAllReduce", env={"NCCLSPY_SIM_STALL": "21:0,1,2,3"})
    job.wait_until(all_have_issued(21, ranks=4))
    job.expect_live(Verdict("idle|stalled", []))  # A look at the live processes may tell.
    job.outlast_stall_after()
    job.kill()
    job.expect_now(Verdict("idle", []))
    assert "NCCLSPY_GPU_PROGRESS" in job.text()


def test_stream_that_never_reached_the_call(job):
    job.launch("KernelNeverEnds", culprit=2, env=PROGRESS)
    stuck = Verdict("stalled|missing", [2], "STREAM_STUCK", index=21)
    report = job.expect_live(stuck)
    assert call_of(report, 2)["progress"] == "queued"
    assert passes_through(call_of(report, 2), "behind-kernel")
    job.expect(stuck)


def test_stuck_stream_without_progress_blames_nobody(job):
    job.launch("KernelNeverEnds", culprit=2, guilty=[])
    job.expect(Verdict("stalled", []))


def test_network_error_is_the_cause_and_not_the_rank_that_met_it(job):
    ranks = job.launch("OneElementAllReduce", "watchdog", env={"NCCLSPY_SIM_ASYNC_ERROR": "21:1"})
    wait_for_exits([ranks[1]])
    report = job.wait_until(lambda report: report["verdict"]["kind"] == "environment")
    assert finding(report, "NCCL_ERROR")["ranks"] == [1]
