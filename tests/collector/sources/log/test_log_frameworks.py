"""The messages of launchers, servers and libraries other than PyTorch."""

import pytest

from harness.logs import call, check_verdict, init, inits, nccl, steps, traceback

NO_BLOCK = "(EngineCore_DP0 pid=5) INFO No available shared memory broadcast block found in 60 s"
HOROVOD = (
    "[1,0]<stderr>:One or more tensors were submitted to be reduced, gathered or broadcasted by "
    "subset of ranks and are waiting for remainder of ranks for more than 60 seconds."
)


def throughput(rate):
    return f"(APIServer pid=4) INFO Avg generation throughput: {rate} tokens/s, Running: 3 reqs"


def missing_ranks(*ranks):
    listed = ["Missing ranks:", *(f"{rank}: [grad[0]/a, grad.1 ...]" for rank in ranks)]
    return [HOROVOD, *(f"[1,0]<stderr>:{line}" for line in listed)]


def xla_waiters(ranks, devices="0,1,2,3"):
    return [
        f"E0708 12:36:34.1 9 rendezvous.cc:116] This thread has been waiting for `acquire clique "
        f"for rank {rank}; clique=devices=[{devices}]; run_id=7` for 10 seconds and may be stuck. "
        "Expected 4 threads to join the rendezvous, but not all of them arrived on time."
        for rank in ranks
    ]


def prefixed(prefix, lines):
    return [prefix + line for line in lines]


# By name: the log, then the verdict's kind and culprits, and a code among the findings.
CASES = {
    "DeepSpeed's launcher alone": (
        ["[2026-04-12 09:00:00,1] [INFO] [launch.py:351:main] Process 31 exits successfully."],
        ("healthy", []),
    ),
    "torchrun's banner alone": (
        ["Setting OMP_NUM_THREADS environment variable for each process to be 1", *steps()],
        ("healthy", []),
    ),
    "Trainer alone": (["***** Running training *****", "{'loss': 1.2}"], ("healthy", [])),
    "vLLM hangs, and still reports": (
        [throughput(9.5), NO_BLOCK, throughput(0.0), '"GET /health HTTP/1.1" 200 OK'],
        ("stalled", [], "STALL_WARNING"),
    ),
    "vLLM hangs, and is interrupted": (
        [NO_BLOCK, *traceback("KeyboardInterrupt")],
        ("stalled", [], "STALL_WARNING"),
    ),
    "vLLM hangs, and shuts down": ([NO_BLOCK, "Application shutdown complete."], ("stalled", [])),
    "vLLM's engine is dead": (
        [throughput(9.5), *traceback("vllm.EngineDeadError: EngineCore encountered an issue")],
        ("unknown", [], "LAUNCHER_REPORT"),
    ),
    "SGLang's scheduler is killed": (
        ["Subprocess scheduler_1 (pid=77) crashed with exit code -9. Triggering SIGQUIT"],
        ("crashed", [], "RANK_CRASHED"),
    ),
    "MPI_Abort": (
        ["MPI_ABORT was invoked on rank 4 in communicator MPI_COMM_WORLD"],
        ("crashed", [4], "RANK_CRASHED"),
    ),
    "vLLM was only compiling": (
        [NO_BLOCK, "INFO:     Application startup complete.", throughput(9.5)],
        ("healthy", []),
    ),
    "vLLM gives up": (
        traceback("TimeoutError: RPC call to execute_model timed out."),
        ("stalled", [], "ENGINE_TIMEOUT"),
    ),
    "a vLLM worker raises while the engine waits": (
        [NO_BLOCK, *prefixed("(Worker_TP2 pid=8) ERROR [w.py:9] ", traceback("KeyError: 4"))],
        ("crashed", [2], "PYTHON_EXCEPTION"),
    ),
    "a vLLM worker dies": (
        [
            "(EngineCore_DP0 pid=5) ERROR Worker proc VllmWorker-3 died unexpectedly",
            *traceback(
                "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue"
            ),
        ],
        ("crashed", [3], "RANK_CRASHED"),
    ),
    "a later replica's worker has no global rank": (
        ["(EngineCore_DP1 pid=5) ERROR Worker proc VllmWorker-3 died unexpectedly, shutting down"],
        ("crashed", [], "RANK_CRASHED"),
    ),
    "SGLang's watchdog": (
        ["[2026-04-12 09:00:00 TP1] Watchdog timeout (self.watchdog_timeout=300)"],
        ("stalled", [], "ENGINE_TIMEOUT"),
    ),
    "SGLang tags only a traceback's first line": (
        [
            "[2026-04-12 09:00:00 TP3] Scheduler hit an exception: " + traceback("")[0],
            *traceback("ValueError: shape")[1:],
        ],
        ("crashed", [3], "PYTHON_EXCEPTION"),
    ),
    "XLA waits for one device": (xla_waiters([0, 2, 3]), ("missing", [1], "STALL_WARNING")),
    "XLA's clique is a part of the job": (xla_waiters([0, 2, 3], "4,5,6,7"), ("stalled", [])),
    "XLA shows only one waiter": (xla_waiters([2]), ("stalled", [])),
    "XLA takes it back": (
        [*xla_waiters([0, 2, 3]), "Thread is unstuck! Warning above was a false-positive.", "Done"],
        ("healthy", []),
    ),
    "Horovod names a rank": (missing_ranks(5), ("missing", [5], "RANK_MISSING")),
    "Horovod's last report counts": (missing_ranks(2, 5) + missing_ranks(5), ("missing", [5])),
    "Horovod's ranks all miss each other": (missing_ranks(0, 1, 2), ("stalled", [])),
    "Horovod's rank 0 is alone": (missing_ranks(1, 2, 3), ("stalled", [])),
    "Horovod goes on": (missing_ranks(5) + steps(), ("healthy", [])),
    "Horovod's shapes differ": (
        traceback(
            "HorovodInternalError: Mismatched ALLREDUCE tensor shapes: One rank sent a tensor of "
            "shape [2], but another rank sent a tensor of shape [3]."
        ),
        ("mismatch", [], "CALL_MISMATCH"),
    ),
    "DeepEP's waiter traps": (
        [
            "WORLD_SIZE=8",
            *traceback("RuntimeError: CUDA error: unspecified launch failure", 3),
            "DeepEP timeout for dispatch receivers, rank 3, responsible_channel = 2",
        ],
        ("stalled", [], "DEEPEP_TIMEOUT"),
    ),
    "Open MPI 5's exit report": (
        [
            "thus causing the job to be terminated. The first process to do so was:",
            "   Process name: [prterun-gpu0-4410@1,6]",
            "   Exit code:    1",
        ],
        ("crashed", [6], "RANK_CRASHED"),
    ),
    "Paddle's launcher": (
        ["Container rank 3 status failed cmd ['python', 'run.py'] code -9 log log/workerlog.3"],
        ("crashed", [3], "RANK_CRASHED"),
    ),
    "NCCL's notices are harmless": (
        [*inits(2), *steps(), nccl(1, "net.cc:9 (f) NCCL ATTN Cuda failure 1 'invalid argument'")],
        ("healthy", []),
    ),
    "a traceback that begins on a progress bar": (
        ["1: \rMap: 100%" + "\n1: ".join(traceback("KeyError: 1", 9))],
        ("crashed", [9], "PYTHON_EXCEPTION"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    lines, expected = CASES[name]
    check_verdict(lines, *expected)


@pytest.mark.parametrize(
    "tag",
    [
        "[1,3]<stderr>:",
        "[1,3]<stderr>: ",
        "[prterun-gpu0-44@1,3]<stderr>: ",
        "[1,3][gpu0:503]<stderr>: ",
        "[Sun Apr 12 09:00:00 2026][3]<stderr>: ",
        "Sun Apr 12 09:00:00 2026[1,3]<stderr>:",
    ],
)
def test_open_mpis_tags(tag):
    check_verdict(prefixed(tag, traceback("KeyError: 1")), "crashed", [3])


@pytest.mark.parametrize("glued", ["  1024  float  sum  -1", "loss=2.5", "Loading", "9it/s] 17"])
def test_text_before_nccls_line_is_no_part_of_the_host(glued):
    lines = [
        (glued if (rank, turn) == (1, 2) else "") + call(rank, 2, 100 + turn)
        for turn in range(5)
        for rank in range(2)
    ]
    report = check_verdict(inits(2) + lines + steps(), "healthy", [])
    assert {rank["host"] for rank in report["ranks"]} == {"gpu0"}
    assert [member["collectives"] for member in report["communicators"][0]["members"]] == [5, 5]


def test_a_host_whose_name_ends_with_anothers_stays_apart():
    lines = [
        init(rank, 2, stage).replace("gpu0:501", "agpu0:500")
        for stage in ("START", "COMPLETE")
        for rank in range(2)
    ]
    report = check_verdict(lines + steps(), "healthy", [])
    assert [rank["host"] for rank in report["ranks"]] == ["gpu0", "agpu0"]


@pytest.mark.parametrize("counter", ["splitCount", "childCount"])
def test_splits_are_numbered_by_nccls_own_count(counter):
    def split(rank, size, number):
        return nccl(
            rank,
            f"NCCL INFO ncclCommSplit comm 0x{number}{rank} rank {rank} nranks {size} cudaDev "
            f"{rank} busId 1 parent 0x7{rank}0 {counter} {number} color 5 key 0 - Init COMPLETE",
        )

    splits = [split(0, 1, 1), *(split(rank, 3, 2) for rank in range(3))]
    calls = [call(r, 3, 9 if r == 2 else 8).replace(f"0x7{r}0", f"0x2{r}") for r in range(3)]
    check_verdict(inits(4) + splits + calls, "mismatch", [2])


@pytest.mark.parametrize("master, culprits", [("localhost", [2]), ("gpu0", [])])
@pytest.mark.parametrize(
    "ending",
    [
        ["-- Process 2 terminated with the following error:", *traceback("KeyError: 1")],
        traceback("spawn.ProcessExitedException: process 2 terminated with signal SIGKILL"),
    ],
)
def test_spawns_numbers_are_ranks_on_one_node(master, culprits, ending):
    start = [f"distributed init (rank {rank}): tcp://{master}:9" for rank in range(4)]
    check_verdict(start + ending, "crashed", culprits)


def test_syslog_names_the_host_of_an_xid():
    line = "Apr  2 09:00:00 node7 kernel: [7.1] NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU lost"
    assert check_verdict([line], "environment", [])["suspect_hosts"] == ["node7"]


@pytest.mark.parametrize(
    "line, framework",
    [
        (NO_BLOCK, "vLLM's"),
        ("Health check failed. Server couldn't get a response from detokenizer", "SGLang's"),
        (xla_waiters([2])[0], "XLA has"),
        (HOROVOD, "Horovod has"),
    ],
)
def test_a_stalls_headline_names_its_framework(line, framework):
    assert check_verdict([line], "stalled", [])["verdict"]["summary"].startswith(framework)
