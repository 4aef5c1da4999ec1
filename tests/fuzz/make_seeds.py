"""make_seeds.py FOLDER: writes the fuzzer's first inputs to FOLDER/{pickle,json,log,archive}."""

import sys
from pathlib import Path

from harness.archives import COMPRESSORS, tar, zipped
from harness.dumps import Recorder, encode

SEPARATOR = b"\n--part--\n"

LOG = """\
node1:70:70 [0] NCCL INFO comm 0x55 rank 0 nranks 2 cudaDev 0 busId 1000 commId 0xab - Init COMPLETE
node1:70:70 [0] NCCL INFO AllReduce: opCount 4 sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 \
root 0 comm 0x55 [nranks=2] stream 0x2
node1:71:90 [1] transport/net.cc:9 NCCL WARN Cuda failure 'out of memory'
1: [rank1]: Traceback (most recent call last):
1: [rank1]:   File "train.py", line 7, in <module>
1: [rank1]:     step()
1: [rank1]: ValueError: bad batch
\x1b[31m[default0]:[rank0]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught \
collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, \
Timeout(ms)=600000) ran for 600010 milliseconds before timing out.\x1b[0m\r
[rank0]:[E101 10:00:00.2 ProcessGroupNCCL.cpp:1785] [PG ID 0 PG GUID 0(default_pg) Rank 0] failure \
detected by watchdog at work sequence id: 5 PG status: last enqueued work: 5, last completed work: 4
[Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 300 ms
E0101 10:00:01.000000 60 api.py:874] failed (exitcode: -6) local_rank: 0 (pid: 70) of binary: python
slurmstepd: error: Detected 1 oom_kill event in StepId=8.0.
srun: error: node1: task 1: Out Of Memory
"""

RAS_TEXT = """\
CUDA runtime version 13000, driver version 13000
      1          4            1          4        4
Communicators... (0.003s)
    0         1         1         4         4         4   RUNNING  MISMATCH
DEAD
  Process 73 on node 192.0.2.1 managing GPU 3
#0-0 (ab) MISMATCH
  Communicator ranks have different AllReduce operation counts
  3 ranks have launched up to operation 9
  Rank 1 has launched up to operation 8 -- GPU 1 managed by process 71 on node 192.0.2.1
"""
RAS_JSON = """\
{"nccl_version": "2", "communicators": [{"hash": "ab", "size": 3, "ranks": [\
{"rank": 0, "host": "a", "pid": 1, "status": {}, "collective_counts": {"AllReduce": 9}}, \
{"rank": 1, "host": "a", "pid": 2, "status": {"async_error": 2}, "collective_counts": \
{"AllReduce": 8}}], "missing_ranks": [{"rank": 2, "status": {"unresponsive": true}}]}]}
"""
FRAMEWORKS = """\
W0101 09:00:00.1 60 run.py:7] Setting OMP_NUM_THREADS environment variable
[2026-01-01 09:00:00,1] [INFO] [launch.py:151:main] nnodes=1, num_local_procs=2, node_rank=0
| distributed init (rank 1): env://, world size: 4
[1,0][node1:70]<stderr>: tensors are waiting for remainder of ranks for more than 60 seconds
[1,0]<stderr>:Missing ranks:
[1,0]<stderr>:3: [grad]
This thread has been waiting for `acquire clique for rank 0; clique=devices=[0,1]; run_id=5` \
for 10 seconds and may be stuck. Expected 2 threads to join
[2026-01-01 09:00:01 TP1] Scheduler hit an exception: Traceback (most recent call last):
KeyError: 1
{"log": "(Worker_TP1 pid=7) Worker proc VllmWorker-1 died unexpectedly \\u00e9\\n"}
Jan  1 09:00:02 node1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=0
loss=1node1:70:70 [0] NCCL INFO comm 0x55 rank 0 nranks 2 cudaDev 0 busId 1 - Destroy COMPLETE
srun: Terminating StepId=8.0
slurmstepd: error: *** STEP 8.0 ON node1 CANCELLED AT 2026-01-01T09:00:03 ***
2026-01-01 11:00:00 step 1 loss 2
"""


def recorders(backend):
    """Three ranks with two groups, sends and receives, and a last call that rank 2 skips."""
    for rank in range(3):
        recorder = Recorder(rank, {"0": [0, 1, 2], "1": [0, 1]}, backend, depth=2)
        recorder.record("0", "all_gather")
        if rank < 2:
            recorder.record("1", "send 0->1" if rank == 0 else "recv 1<-0")
            recorder.record("0", "all_reduce", done=False)
        yield recorder


def archives(folder):
    """Each packing around each kind of input. make_seeds.cc has written its seeds by now."""
    log = LOG.encode()
    dumps = {
        f"d/trace_{r}": encode(x.dump(False), "pickle") for r, x in enumerate(recorders("nccl"))
    }
    logs = {"job/rank1.log": log, "job/rank0.log": log * 3, "job/.hidden": b"x", "job/é": log}
    recorded = {
        "job.ncclspy": (folder / "snapshot/sealed").read_bytes(),
        "rank0.segment": (folder / "segment/behind").read_bytes().split(SEPARATOR)[0],
    }
    for suffix, compress in COMPRESSORS.items():
        yield f"log{suffix}", compress(log) + compress(log)
        yield f"dumps.tar{suffix}", compress(tar(dumps))
    yield "logs.tar", tar(logs)
    yield "logs.zip", zipped(logs)
    yield "recorded.zip", zipped(recorded)
    yield "nested.tar", tar({"a.zip": zipped(dumps), "b.log.gz": COMPRESSORS[".gz"](log)})


def main(folder):
    for backend in ("nccl", "nccl2"):
        for only_active in (False, True):
            dumps = [recorder.dump(only_active) for recorder in recorders(backend)]
            for form in ("pickle", "pickle5", "json"):
                path = folder / form.rstrip("5") / f"{form}-{backend}-{only_active}"
                path.write_bytes(SEPARATOR.join(encode(dump, form) for dump in dumps))
    (folder / "log/plain").write_text(LOG)
    (folder / "log/ras").write_text(RAS_TEXT * 2)
    (folder / "log/ras-json").write_text(RAS_JSON * 2)
    (folder / "log/launches").write_text(FRAMEWORKS + LOG + FRAMEWORKS)
    (folder / "log/utf16").write_text(LOG, encoding="utf-16")
    for name, content in archives(folder):
        (folder / "archive" / name).write_bytes(content)


main(Path(sys.argv[1]))
