"""What whole logs lead to: the kind, the culprits and the code."""

import re
import subprocess

import pytest

from harness.logs import (
    bare_timeouts,
    call,
    check_verdict,
    diagnose,
    dump_signal,
    glog,
    init,
    inits,
    labelled,
    nccl,
    steps,
    timeout,
    timeouts,
    torchrun_report,
    traceback,
    work,
)
from harness.paths import COLLECT

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."
LOST = "RuntimeError: NCCL error: remote process exited or there was a network error"
IB = "net_ib.cc:9 NCCL WARN NET/IB : Got completion from peer 10.0.0.9<7> with error 12, opcode 0"
DNS = "[W socket.cpp:9] [c10d] (head, 29500) (gai error: -2 - Name or service not known)."
HANDLING = "During handling of the above exception, another exception occurred:"
TAKEN_DOWN = (
    "[E ProcessGroupNCCL.cpp:4] To avoid data inconsistency, we are taking the entire process down."
)
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 5 ON gpu0 CANCELLED AT 2026-04-12T09:00:00 DUE TO TIME LIMIT ***"
)
RESTART = "[default] Worker group FAILED. 2/3 attempts left; will restart worker group"


def old_timeout(rank, seq=9, op="ALLREDUCE"):
    return (
        f"[E ProcessGroupNCCL.cpp:821] [Rank {rank}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum={seq}, OpType={op}, TensorShape=[4, 2], Timeout(ms)=60000) ran for "
        "60413 milliseconds before timing out."
    )


def fingerprint(rank, shape, other, other_shape):
    def of(rank, shape):
        return (
            f"Rank {rank} is running collective: CollectiveFingerPrint(OpType=ALLREDUCE, "
            f"TensorShape={shape}, TensorDtypes=Half, TensorDeviceTypes=TensorOptions(device=cuda))"
        )

    differ = "RuntimeError: Detected mismatch between collectives on ranks."
    return traceback(f"{differ} {of(rank, shape)}, but {of(other, other_shape)}.")


def awaiting_id(rank, within):
    return traceback(
        f"RuntimeError: [{within}] is setting up NCCL communicator and retrieving ncclUniqueId "
        "from [0] via c10d store by key '0', but store->get('0') got error: Socket Timeout",
        rank,
    )


def calls(size, rounds, odd=None, advance=False):
    return [
        call(rank, size, 9 if (rank, turn) == odd else 100 + turn % 7, turn * advance)
        for turn in range(rounds)
        for rank in range(size)
    ]


# By name: the log, then the verdict's kind and culprits, and a code among the findings.
CASES = {
    "one rank in another call": (
        timeouts([0, 1, 3]) + timeout(2, op="BROADCAST") + torchrun_report(0, -6),
        ("mismatch", [2], "WATCHDOG_TIMEOUT"),
    ),
    "PyTorch 1.13, glued onto one line": (
        [old_timeout(0) + old_timeout(1, op="BROADCAST") + old_timeout(2), TAKEN_DOWN],
        ("mismatch", [1], "WATCHDOG_TIMEOUT"),
    ),
    "all-to-all sizes may differ": (
        inits(3) + timeouts([0, 1], op="ALLTOALL_BASE") + timeout(2, op="ALLTOALL_BASE", numel=5),
        ("stalled", [], "WATCHDOG_TIMEOUT"),
    ),
    "a rank that answers the dump signal from behind": (
        [*timeouts([0, 1]), dump_signal(2, 76, 76)],
        ("missing", [2], "WATCHDOG_TIMEOUT"),
    ),
    "sibling groups may differ": (
        timeouts([0, 1], group="3(tp)")
        + timeout(2, group="4(tp)", within=0, numel=8)
        + timeout(3, group="4(tp)", within=1, numel=8),
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "unnamed subgroups are not compared": (
        [glog(rank, f"[Rank {rank % 3}] {work(5, numel=8 + rank // 3)}") for rank in range(4)],
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "an idle-looking rank may be in a subgroup that hung": (
        [
            *timeout(0, group="3(tp)"),
            dump_signal(0, 9, 9),
            dump_signal(1, 9, 9),
            *timeouts([2, 3], seq=10),
        ],
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "a few ranks of a larger job": (timeouts([2, 9]), ("unknown", [], "WATCHDOG_TIMEOUT")),
    "silent ranks after a dump signal": (
        [*inits(6), *timeouts([0, 1, 2]), dump_signal(3, 77, 76)],
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "two nodes' logs end to end are one attempt": (
        [
            init(0, 10),
            *traceback("KeyError: 1", 1),
            *torchrun_report(1, 1),
            init(8, 10),
            init(9, 10),
            *timeouts([8, 9]),
        ],
        ("crashed", [1], "PYTHON_EXCEPTION"),
    ),
    "a silent rank that logged before": (
        inits(4) + timeouts([0, 1, 2]),
        ("missing", [3], "WATCHDOG_TIMEOUT"),
    ),
    "a silent rank between its neighbours": (timeouts([0, 2, 3]), ("missing", [1], None)),
    "another node's ranks are not silent": (
        [init(rank, 8) for rank in range(4)] + timeouts(range(4)),
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "a log cut amid the timeouts": (
        inits(8) + timeouts(range(5)) + timeout(5)[:1],
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "Ray hides ranks": (
        [*inits(4), *timeouts([0, 1]), timeout(2)[0] + " [repeated 2x across cluster]", TAKEN_DOWN],
        (None, [], "WATCHDOG_TIMEOUT"),
    ),
    "nccl2, one rank silent": (
        bare_timeouts([0, 1]) + torchrun_report(0, -6, stopped=[2]),
        ("missing", [2], "WATCHDOG_TIMEOUT"),
    ),
    "nccl2, most ranks silent": (
        bare_timeouts([1]) + torchrun_report(1, -6, stopped=[0, 2]),
        ("unknown", [], "WATCHDOG_TIMEOUT"),
    ),
    "nccl2, a barrier in a handler": (
        bare_timeouts([0, 1, 2])
        + traceback("OSError: disk full", 1)
        + [f"[rank1]: {HANDLING}"]
        + traceback("torch.distributed.DistBackendError: NCCL operation timed out", 1)
        + torchrun_report(1, 1),
        ("mismatch", [1], "PYTHON_EXCEPTION"),
    ),
    "fingerprints": (
        fingerprint(0, [4, 2], 2, [3, 2]) + fingerprint(1, [4, 2], 2, [3, 2]),
        ("mismatch", [2], "CALL_MISMATCH"),
    ),
    "monitored barrier": (
        traceback("RuntimeError: [Rank 0]: Ranks 2, 5 failed to pass monitoredBarrier in 9 ms", 0),
        ("missing", [2, 5], "RANK_MISSING"),
    ),
    "rank 0 never publishes the id": (awaiting_id(1, 1), ("init", [0], "STORE_ERR")),
    "a subgroup's first member is not rank 0": (awaiting_id(5, 1), ("init", [], "STORE_ERR")),
    "a rank never begins init": (
        [
            nccl(2, "NCCL INFO Using network IB"),
            glog(2, "hello"),
            init(0, 3, "START"),
            init(1, 3, "START"),
        ],
        ("init", [2], "INIT_INCOMPLETE"),
    ),
    "COLL lines whose opCount stands still": (
        inits(3) + calls(3, 5000, odd=(1, 4990)),
        ("mismatch", [1], "CALL_MISMATCH"),
    ),
    "COLL lines without init lines": (
        ["NCCL version 2.27.3+cuda12.9", *calls(3, 9, odd=(1, 8))],
        ("mismatch", None, "CALL_MISMATCH"),
    ),
    "a lost COLL line, with opCount": (
        inits(3) + calls(3, 20, advance=True)[:30] + calls(3, 20, advance=True)[31:] + steps(),
        ("healthy", [], None),
    ),
    "a torn COLL line, without opCount": (
        inits(3) + calls(3, 20)[:30] + [calls(3, 20)[30][:70]] + calls(3, 20)[31:] + steps(),
        ("healthy", [], None),
    ),
    "an exception, then its victims": (
        traceback("KeyError: 'label'", 5) + traceback(LOST, 1) + torchrun_report(1, 1),
        ("crashed", [5], "PYTHON_EXCEPTION"),
    ),
    "an exception in a later node's log": (
        timeouts([0, 1, 2, 3]) + torchrun_report(0, -6) + traceback("KeyError: 'label'", 5),
        ("crashed", [5], "PYTHON_EXCEPTION"),
    ),
    "an exception after the rank's own timeout": (
        inits(3) + timeouts([0, 1, 2]) + traceback("ValueError: nan", 1),
        ("stalled", [], "WATCHDOG_TIMEOUT"),
    ),
    "the launcher says whose traceback it was": (
        traceback(OOM) + torchrun_report(6, 1, stopped=[4, 5, 7]),
        ("crashed", [6], "CUDA_OOM"),
    ),
    "all raise, and the launcher names one": (
        traceback("NameError: x") * 3 + torchrun_report(2, 1, stopped=[0, 1]),
        ("crashed", [], "PYTHON_EXCEPTION"),
    ),
    "all run out of GPU memory": (
        traceback(OOM, 0) + traceback(OOM, 1),
        ("environment", [], "CUDA_OOM"),
    ),
    "an abort alone accuses nobody": (torchrun_report(3, -6), ("unknown", [], "LAUNCHER_REPORT")),
    "a kill, reported after its echo": (
        [nccl(1, IB), *torchrun_report(9, -9, stopped=[8])],
        ("crashed", [9], "RANK_CRASHED"),
    ),
    "a fabric error, then timeouts": (
        [*inits(3), nccl(1, IB), *timeouts([0, 2])],
        ("environment", [], "IB_COMPLETION_ERROR"),
    ),
    "a fabric error that the job outlived": (
        [*inits(3), nccl(1, IB), *steps(), *timeouts([0, 1])],
        ("missing", [2], "WATCHDOG_TIMEOUT"),
    ),
    "srun's task is a rank": (
        [
            *labelled(0, [init(0, 4)]),
            "srun: error: gpu0: task 2: Segmentation fault (core dumped)",
            "srun: error: gpu0: tasks 0-1,3: Killed",
        ],
        ("crashed", [2], "RANK_CRASHED"),
    ),
    "srun's task is a node": (
        [*labelled(1, [init(4, 8), init(5, 8)]), "srun: error: gpu1: task 1: Killed"],
        ("crashed", [], "RANK_CRASHED"),
    ),
    "srun's label on a traceback": (
        labelled(3, traceback("my.errors.BadShard: 17")),
        ("crashed", [3], "PYTHON_EXCEPTION"),
    ),
    "mpirun": (
        [
            "prterun noticed that process rank 7 with PID 81 on node gpu0 exited on",
            "signal 11 (Segmentation fault).",
        ],
        ("crashed", [7], "RANK_CRASHED"),
    ),
    "Lightning": (
        ["[rank: 3] Child process with PID 503 terminated with code -9. Forcefully terminating"],
        ("crashed", [3], "RANK_CRASHED"),
    ),
    "the desync report": (
        [
            old_timeout(0),
            "     [0] joined but didn't finish collective #9 (count from 1)",
            "     [1, 2] finished collective #8, but didn't join collective #9 (count from 1)",
        ],
        ("missing", [1, 2], "RANK_MISSING"),
    ),
    "a time limit": (
        [*inits(2), *steps(), TIME_LIMIT, *traceback("BrokenPipeError: [Errno 32]", 1)],
        ("crashed", [], "JOB_KILLED"),
    ),
    "a name that never resolves": ([DNS] * 9, ("init", [], "DNS_FAIL")),
    "a name that resolves in the end": ([DNS, *inits(2), *steps()], ("healthy", [], None)),
    "a caught exception, long ago": (inits(2) + traceback(OOM) + steps(), ("healthy", [], None)),
    "an exception in a destructor": (
        [
            *inits(2),
            *steps(),
            "Exception ignored in: <function A.__del__>",
            *traceback("OSError: x"),
        ],
        ("healthy", [], None),
    ),
    "nothing after init": (inits(2), ("unknown", [], "NO_EVIDENCE")),
    "the last of two attempts": (
        timeouts([0, 1, 2])
        + timeout(3, numel=1)
        + torchrun_report(0, -6)
        + [RESTART]
        + timeouts([0, 2, 3])
        + timeout(1, numel=2),
        ("mismatch", [1], "WATCHDOG_TIMEOUT"),
    ),
    "a failed attempt before a good one": (
        traceback("KeyError: 1", 2) + torchrun_report(2, 1) + [RESTART] + inits(4) + steps(),
        ("crashed", [2], "PYTHON_EXCEPTION"),
    ),
    "our own report in the log": (
        [*inits(2), *steps(), f"0: ncclspy: rank 1 raised {OOM}"],
        ("healthy", [], None),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    lines, (kind, culprits, code) = CASES[name]
    check_verdict(lines, kind, culprits, code)


def test_findings_cite_the_first_line_and_fold_repeats(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("\n".join(steps(2) + timeouts(range(3))))
    [finding] = [f for f in diagnose(log)["findings"] if f["code"] == "WATCHDOG_TIMEOUT"]
    assert (finding["file"], finding["line"], finding["ranks"]) == (str(log), 3, [0, 1, 2])


@pytest.mark.parametrize(
    "lines, named",
    [
        (torchrun_report(1, -9, stopped=[0, 2]), []),
        (torchrun_report(1, -6, stopped=[0, 2]), [[1]]),
        (CASES["srun's task is a rank"][0], []),
    ],
)
def test_ranks_that_the_launcher_stopped_are_not_the_one_it_names(lines, named):
    report = diagnose("-", stdin="\n".join([*lines, ""]).encode())
    assert "The launcher names" not in str(report["verdict"])
    assert [f["ranks"] for f in report["findings"] if f["code"] == "LAUNCHER_REPORT"] == named


def test_a_tie_goes_against_the_rank_in_a_barrier_only_after_an_exception():
    tie = timeout(0, op="ALLREDUCE") + timeout(1, op="ALLREDUCE", numel=1)
    for before, culprits in ([], []), (traceback("OSError: quota"), [1]):
        verdict = diagnose("-", stdin="\n".join(before + tie).encode())["verdict"]
        assert (verdict["kind"], verdict["culprits"]) == ("mismatch", culprits)
        assert ("OSError: quota" in str(verdict)) == bool(before)


def test_the_stack_of_the_failed_collective_is_shown():
    stack = [
        glog(2, "Stack trace of the failed collective: "),
        "#0 all_reduce from /venv/site-packages/torch/distributed/distributed_c10d.py:2806",
        "#1 evaluate from /app/run.py:88",
    ]
    lines = timeouts([0, 1], op="BROADCAST") + timeout(2)[:2] + stack
    verdict = diagnose("-", stdin="\n".join(lines).encode())["verdict"]
    [odd] = [side for side in verdict["first_divergence"]["calls"] if side["ranks"] == [2]]
    assert [(f["function"], f["line"]) for f in odd["stack"]] == [
        ("all_reduce", 2806),
        ("evaluate", 88),
    ]


def test_an_unknown_warning_of_nccl_is_cited():
    lines = [*inits(2), nccl(1, "init.cc:5 NCCL WARN Something new"), *timeouts([0, 1])]
    findings = diagnose("-", stdin="\n".join(lines).encode())["findings"]
    [warning] = [finding for finding in findings if finding["code"] == "NCCL_WARNING"]
    assert (warning["message"], warning["ranks"], warning["line"]) == ("Something new", [1], 5)


def text_of(lines):
    return subprocess.run(
        [COLLECT, "-"], input="\n".join(lines), capture_output=True, text=True
    ).stdout


def test_a_stall_says_who_finished_and_draws_every_ranks_call():
    text = text_of(
        [*timeout(1), dump_signal(2, 77, 76), dump_signal(0, 77, 77), dump_signal(3, 77, 77)]
    )
    assert "not finished on ranks 1-2, though it has on ranks 0, 3." in " ".join(text.split())
    assert re.search(r"ranks 0, 3 .*  finished\n", text), text
    wide = diagnose("-", stdin="\n".join([*timeout(1), dump_signal(0, 77, 77)]).encode())
    [row] = wide["timeline"]["rows"]
    assert sorted(cell["progress"] for cell in row["cells"]) == ["done", "unfinished"]


@pytest.mark.parametrize(("size", "name"), [(3, "world"), (8, "unnamed 1")])
def test_a_group_that_the_log_does_not_name_gets_a_name_for_people(size, name):
    lines = [f"WORLD_SIZE={size}", old_timeout(0), old_timeout(1, op="BROADCAST"), old_timeout(2)]
    assert f'communicator "{name}"' in " ".join(text_of(lines).split())
