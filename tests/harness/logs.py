"""Lines as PyTorch, NCCL and launchers print them, for tests of the log reader."""

import json
import subprocess

from harness.paths import COLLECT


def diagnose(*paths, stdin=None):
    """The JSON report on these inputs."""
    command = [COLLECT, "--format", "json", *paths]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120, check=False)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def serious_codes(report):
    return {finding["code"] for finding in report["findings"] if finding["severity"] != "info"}


def check_verdict(lines, kind, culprits, code=None, without=()):
    """A kind of None stands for `unknown` or `stalled`, and culprits of None for any."""
    report = diagnose("-", stdin="\n".join([*lines, ""]).encode())
    verdict = report["verdict"]
    assert verdict["kind"] in ([kind] if kind else ["unknown", "stalled"]), verdict
    assert verdict["culprits"] == culprits or culprits is None, verdict
    assert code is None or code in serious_codes(report)
    assert kind != "healthy" or not serious_codes(report)
    assert not serious_codes(report) & set(without)
    return report


def labelled(task, lines):
    return [f"{task}: {line}" for line in lines]


def glog(rank, text, clock="09:40:07"):
    return f"[rank{rank}]:[E412 {clock}.51022{rank} ProcessGroupNCCL.cpp:700] {text}"


def work(seq, op="ALLREDUCE", numel=640, out=None):
    return (
        f"Watchdog caught collective operation timeout: WorkNCCL(SeqNum={seq}, OpType={op}, "
        f"NumelIn={numel}, NumelOut={out or numel}, Timeout(ms)=300000) ran for 300044 "
        "milliseconds before timing out."
    )


def timeout(rank, seq=77, group="0(default_pg)", within=None, **call):
    """A rank's timeout, as PyTorch 2.6 to 2.10 print it."""
    within = rank if within is None else within
    return [
        glog(rank, f"[Rank {within}] {work(seq, **call)}"),
        glog(
            rank,
            f"[PG ID 0 PG GUID {group} Rank {within}]  failure detected by watchdog at work "
            f"sequence id: {seq} PG status: last enqueued work: {seq}, last completed work: "
            f"{seq - 1}",
        ),
        glog(rank, "To avoid data inconsistency, we are taking the entire process down."),
    ]


def timeouts(ranks, **details):
    return [line for rank in ranks for line in timeout(rank, **details)]


def dump_signal(rank, enqueued, completed):
    return glog(
        rank,
        f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective "
        "timeout from  rank 0 and we will try our best to dump the debug info. Last enqueued NCCL "
        f"work: {enqueued}, last completed NCCL work: {completed}.",
    )


def bare_timeouts(ranks):
    """As the nccl2 backend prints them."""
    return [glog(r, f"[TC][rank={r}][name=0] Operation timed out after 4002 ms") for r in ranks]


def traceback(exception, rank=None):
    lines = [
        "Traceback (most recent call last):",
        '  File "/app/run.py", line 40, in <module>',
        "    main()",
        '  File "/app/run.py", line 31, in main',
        "    raise_it(batch)",
        exception,
    ]
    return lines if rank is None else [f"[rank{rank}]: {line}" for line in lines]


def nccl(rank, text):
    return f"gpu{rank // 8}:{500 + rank}:{900 + rank} [{rank % 8}] {text}"


def init(rank, size, stage="COMPLETE"):
    return nccl(
        rank,
        f"NCCL INFO ncclCommInitRank comm 0x7{rank}0 rank {rank} nranks {size} cudaDev {rank % 8} "
        f"nvmlDev {rank % 8} busId 1b000 commId 0xfeed - Init {stage}",
    )


def inits(size):
    return [init(rank, size, stage) for stage in ("START", "COMPLETE") for rank in range(size)]


def call(rank, size, count, op_count=0, op="AllReduce"):
    return nccl(
        rank,
        f"NCCL INFO {op}: opCount {op_count:x} sendbuff 0x7f00 recvbuff (nil) count {count} "
        f"datatype 7 op 0 root 0 comm 0x7{rank}0 [nranks={size}] stream (nil)",
    )


def torchrun_report(rank, status, stopped=(), clock="09:40:12"):
    """The end of a torchrun with four workers on each node."""
    header = f"0412 {clock}.100000 77 torch/distributed/elastic/multiprocessing/api.py:900]"

    def entry(rank, status):
        return [
            "[0]:",
            f"  time      : 2026-04-12_{clock}",
            f"  host      : gpu{rank // 8}.cluster.example",
            f"  rank      : {rank} (local_rank: {rank % 4})",
            f"  exitcode  : {status} (pid: {500 + rank})",
            "  error_file: <N/A>",
        ]

    return [
        *(f"W{header} Sending process {500 + other} closing signal SIGTERM" for other in stopped),
        f"E{header} failed (exitcode: {status}) local_rank: {rank % 4} (pid: {500 + rank}) of "
        "binary: /usr/bin/python3",
        *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
        "Failures:",
        *(line for other in stopped for line in entry(other, -15)),
        "Root Cause (first observed failure):",
        *entry(rank, status),
    ]


def steps(count=5):
    return [f"step {step} | loss 1.{step}" for step in range(count)]
