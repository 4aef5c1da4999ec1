"""Jobs with a fault. Each expectation is the fault that the job's script injects."""

import re

import pytest

pytestmark = pytest.mark.suite("torch")

FAULTY_INDEX = 7  # Of jobs whose only collective is one all-reduce a step.
WATCHDOG = {"WATCHDOG_SECONDS": 4}
TIMED_OUT = re.compile("Operation timed out|caught collective operation timeout")


def outcome(verdict):
    return verdict["kind"], verdict["culprits"]


@pytest.mark.parametrize("culprit", range(4))
def test_a_sleeping_rank_is_missing(torchrun, culprit):
    job = torchrun("lost_rank", culprit, "sleep", ranks=4, guilty=[culprit])
    job.wait_for_faulty_step()
    for verdict in job.verdicts_live_and_killed("missing", [culprit]):
        assert verdict["first_divergence"]["index"] == FAULTY_INDEX
        assert all(job.is_at_line(verdict, rank, "wait") for rank in {0, 1, 2, 3} - {culprit})
    assert job.dump_culprits() == [[culprit], [culprit]]


@pytest.mark.parametrize("culprit", [0, 2])
def test_it_is_still_that_rank_after_the_watchdog_kills_a_waiting_one(torchrun, culprit):
    job = torchrun("lost_rank", culprit, "sleep", ranks=3, guilty=[culprit], **WATCHDOG)
    assert job.wait() == [1]
    assert TIMED_OUT.search(job.output())
    assert outcome(job.collect()["verdict"]) == ("missing", [culprit])
    assert outcome(job.collect(job.log)["verdict"]) == ("missing", [culprit])
    assert job.culprits_from(job.log) == [culprit]
    # In newer PyTorch only ranks that timed out write a dump, and a missing one is no evidence.
    all_dumped = len(list(job.timeout_dumps.iterdir())) == job.ranks
    assert job.culprits_from(job.timeout_dumps) == ([culprit] if all_dumped else [])
    assert job.culprits_from(job.timeout_dumps, job.log) == [culprit]


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_failed_checkpoint_enters_a_barrier_alone(torchrun, culprit):
    job = torchrun("failed_checkpoint", culprit, ranks=2, guilty=[culprit])
    job.wait_for_faulty_step()
    for verdict in job.verdicts_live_and_killed("mismatch", [culprit]):
        assert job.is_at_line(verdict, culprit, "barrier")
        assert verdict["exception"]["ranks"] == [culprit]
        assert verdict["exception"]["user_frame"]["line"] == job.line("save")
    assert job.dump_culprits() == [[culprit], [culprit]]
    text = " ".join(job.run_collector("--node").stdout.split())
    assert f"failed_checkpoint.py:{job.line('barrier')}" in text
    assert "absent does not exist" in text  # The job swallowed it, so only the segment has this.
    assert "absent does not exist" not in job.output()


def test_a_killed_rank_crashed_although_torchrun_kills_the_rest(torchrun):
    job = torchrun("lost_rank", 1, "die", ranks=3, guilty=[1])
    assert job.wait() == [1]
    assert outcome(job.collect()["verdict"]) == ("crashed", [1])
    assert job.culprits_from(job.log) == [1]


def test_a_collective_that_finishes_on_only_some_ranks_is_stalled(torchrun):
    job = torchrun("same_calls", ranks=3, NCCLSPY_SIM_STALL=f"{FAULTY_INDEX}:1")
    job.wait_for_output("got the last result", times=2)
    job.verdicts_live_and_killed("stalled", [])
    assert job.dump_culprits() == [[], []]


def test_the_rank_it_stalled_on_is_not_blamed_when_the_others_go_on(torchrun):
    job = torchrun("lost_rank", -1, "sleep", ranks=3, NCCLSPY_SIM_STALL=f"{FAULTY_INDEX}:1")
    # Until the job's first recorded poll, about 2 s in, nothing shows that it has a watchdog.
    job.watch(stall_after=4)
    job.wait_for_faulty_step()
    job.verdicts_live_and_killed("stalled", [], stall_after=4)


def test_it_is_still_stalled_after_the_watchdogs_abort(torchrun):
    job = torchrun("same_calls", ranks=3, NCCLSPY_SIM_STALL=f"{FAULTY_INDEX}:1", **WATCHDOG)
    assert job.wait() == [1]
    assert TIMED_OUT.search(job.output())
    assert outcome(job.collect()["verdict"]) == ("stalled", [])
    # Alone, these show only that one rank timed out and two were silent.
    assert job.culprits_from(job.log) == []
    assert job.culprits_from(job.timeout_dumps) == []


@pytest.mark.parametrize(
    "script, culprit",
    [
        ("unused_parameter", 1),
        ("data_dependent_branch", 2),
        ("uneven_batches", 2),
        ("rank_zero_only", 0),
    ],
)
def test_a_common_mistake_is_traced_to_its_line(torchrun, script, culprit):
    job = torchrun(script, ranks=3, guilty=[culprit])
    job.wait_for_faulty_step()
    for verdict in job.verdicts_live_and_killed("mismatch", [culprit]):
        assert job.is_at_line(verdict, culprit, "fault")
    assert job.dump_culprits() == [[culprit], [culprit]]


def test_a_pipeline_stage_that_drops_a_batch_deadlocks(torchrun):
    job = torchrun("pipeline", ranks=3, guilty=[1])
    job.wait_for_faulty_step()
    job.verdicts_live_and_killed("deadlock", [1])
    assert all(culprits in ([1], []) for culprits in job.dump_culprits())
