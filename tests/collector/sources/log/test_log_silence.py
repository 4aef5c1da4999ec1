"""When a rank's lack of a timeout line counts against it, and when it does not."""

import pytest

from harness.logs import (
    bare_timeouts,
    check_verdict,
    diagnose,
    glog,
    inits,
    timeout,
    timeouts,
    torchrun_report,
    traceback,
    work,
)

TAKEN_DOWN = "To avoid data inconsistency, we are taking the entire process down."


def unnamed(ranks, **call):
    """As PyTorch 2.1 prints them: no group, and no global rank."""
    lines = [f"[E ProcessGroupNCCL.cpp:475] [Rank {rank}] {work(9, **call)}" for rank in ranks]
    return [*lines, f"[E ProcessGroupNCCL.cpp:495] {TAKEN_DOWN}"]


@pytest.mark.parametrize("waiting", [timeouts(range(1, 6)), unnamed(range(1, 6))])
def test_rank_0_exists_where_the_ranks_from_1_on_wait(waiting):
    check_verdict(waiting, "missing", [0])


def test_rank_0_is_not_named_without_the_output_of_its_node(tmp_path):
    for rank in range(1, 6):
        (tmp_path / f"node{rank}.log").write_text("\n".join(timeout(rank)))
    assert diagnose(tmp_path)["verdict"]["culprits"] == []


def test_nor_when_each_pod_has_one_rank():
    def from_pods(ranks_each):
        return [
            f"[pod/w-{r // ranks_each}/main] {line}" for r in range(1, 6) for line in timeout(r)
        ]

    check_verdict(from_pods(1), None, [])
    check_verdict(from_pods(2), "missing", [0])


def test_the_launchers_size_wins_over_an_option():
    check_verdict(
        ["dist_world_size=3", "Namespace(world_size=4)", *unnamed(range(3))], "stalled", []
    )


@pytest.mark.parametrize(
    "statement",
    [
        "using world size: {}, data-parallel size: 2",
        "Rank of current process: 0. World size: {}",
        "  world_size ...................... {}",
        "{{'local_world_size': 64, 'world_size': {}}}",
        "Num processes: {}",
        "    GPU number: {}",
        "| INFO | fairseq_cli.train | training on {} devices (GPUs/TPUs)",
        "Training in distributed mode with multiple processes, 1 GPU per process. Process 0, "
        "total {}.",
        "[launch.py:163:main] dist_world_size={}",
    ],
)
def test_what_frameworks_say_of_the_size(statement):
    check_verdict([statement.format(4), *unnamed([0, 1, 2])], "missing", [3])
    check_verdict([statement.format(3), *unnamed([0, 1, 2])], "stalled", [])


def test_torchrun_shows_its_workers_by_stopping_them():
    check_verdict(timeout(1) + torchrun_report(1, -6, stopped=[0]), "missing", [0])
    check_verdict(timeouts([1, 2]) + torchrun_report(1, -6, stopped=[0, 2, 3]), None, [])


def test_ranks_that_the_launcher_stopped_at_the_first_abort_are_not_named():
    waiting = inits(8) + timeouts([0, 1, 2, 4, 7])
    check_verdict(waiting, "missing", [3, 5, 6])
    report = check_verdict(waiting + torchrun_report(0, -6), None, [])
    assert "Ranks 3, 5-6 logged no timeout, but the launcher stopped" in str(report["gaps"])
    check_verdict([*waiting, "[launch.py:315:sigkill_handler] Killing subprocess 7"], None, [])
    check_verdict(inits(2) + timeout(0) + torchrun_report(0, -6, stopped=[1]), None, [])


def test_they_are_named_if_the_abort_came_long_after_the_timeouts():
    waiting = [line for rank in (0, 1, 2, 4, 7) for line in timeout(rank)[:2]]
    abort = glog(0, TAKEN_DOWN, clock="09:41:08")
    lines = [*inits(8), *waiting, abort, *torchrun_report(0, -6, clock="09:41:09")]
    check_verdict(lines, "missing", [3, 5, 6])


@pytest.mark.parametrize(
    "op, waiting, culprits",
    [
        ("BROADCAST", [2, 3], []),
        ("BROADCAST", [0, 1, 3], []),
        ("BROADCAST", [1, 2, 3], [0]),
        ("REDUCE", [1, 2, 3], []),
        ("ALLREDUCE", [2, 3], [0, 1]),
    ],
)
def test_some_ranks_finish_a_call_with_a_root_early(op, waiting, culprits):
    check_verdict(inits(4) + timeouts(waiting, op=op), "missing" if culprits else None, culprits)


@pytest.mark.parametrize("waiting", [0, 1])
def test_a_traceback_without_a_rank_is_that_of_the_only_rank_that_did_not_time_out(waiting):
    rest = [*unnamed([waiting]), "['python', 'run.py'] exits with return code = -6"]
    lines = ["WORLD_SIZE=2", *traceback("KeyError: 'label'"), *rest]
    check_verdict(lines, "crashed", [1 - waiting], "PYTHON_EXCEPTION")
    check_verdict(["WORLD_SIZE=4", *lines[1:]], None, [])
    in_thread = [line.replace("<module>", "_bootstrap_inner") for line in lines]
    check_verdict(in_thread, None, [])


@pytest.mark.parametrize(
    "usual, odd",
    [
        ("_ALLGATHER_BASE", "ALLGATHER"),
        ("REDUCE_SCATTER", "_REDUCE_SCATTER_BASE"),
        ("ALLTOALL_BASE", "ALLTOALL"),
        ("ALLREDUCE", "ALLREDUCE_COALESCED"),
    ],
)
def test_forms_of_one_operation_differ(usual, odd):
    others = inits(3) + timeouts([0, 2], op=usual)
    check_verdict(others + timeout(1, op=odd), "mismatch", [1])
    check_verdict(others + timeout(1, op=usual), "stalled", [])


def test_a_timeout_that_names_no_call_says_where_the_dumps_are():
    report = check_verdict(bare_timeouts([0, 1]), "unknown", [])
    assert "~/.cache/torch/comm_lib_trace_rank_" in report["verdict"]["next_step"]
