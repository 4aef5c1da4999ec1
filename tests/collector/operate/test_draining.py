"""Which hosts the documented recipe drains, for the logs of a job on four hosts."""

import pytest

from harness.draining import hosts_to_drain
from harness.logs import diagnose, inits, nccl, traceback

EVERY_HOST = (0, 8, 16, 24)
NVLS = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1"
PORT = "NET/IB : mlx5_3:1 Got async event : port error"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
CANCELLED = (
    "slurmstepd: error: *** JOB 7 ON gpu0 CANCELLED AT 2026-04-12T09:40:07 DUE TO NODE FAILURE ***"
)


def warn(text, *ranks):
    return [nccl(rank, f"transport/net_ib.cc:9 NCCL WARN {text}") for rank in ranks]


def completion(peer, *ranks, status=12):
    text = f"NET/IB : Got completion from peer {peer}<4711> with error {status}, opcode 0, len 0"
    return warn(text, *ranks)


def xid(number):
    return [f"gpu2: [77.1] NVRM: Xid (PCI:0000:3b:00): {number}, pid=516, name=python"]


def report_on(lines, ranks=32):
    return diagnose("-", stdin="\n".join([*inits(ranks), *lines, ""]).encode())


CASES = {
    "ecc": (traceback(ECC, 9), "GPU_ECC", ["gpu1"]),
    "hardware xid": (xid(79), "GPU_XID", ["gpu2"]),
    "program's xid": (xid(31), "GPU_XID", []),
    "port": (warn(PORT, 9), "IB_PORT_DOWN", ["gpu1"]),
    "two ports": (warn(PORT, 9, 17), "IB_PORT_DOWN", ["gpu1", "gpu2"]),
    "every port": (warn(PORT, *EVERY_HOST), "IB_PORT_DOWN", []),
    "queue": (warn("NET/IB : mlx5_3:1 async fatal event on QP (0x1): x", 9), "IB_PORT_DOWN", []),
    "nvls": (warn(NVLS, 16, 17), "NVLS_FAIL", ["gpu2"]),
    "nvls on most": (warn(NVLS, 0, 8, 16), "NVLS_FAIL", []),
    "one end": (completion("10.0.0.9", 8), "IB_COMPLETION_ERROR", ["gpu1"]),
    "named end": (completion("gpu3", 8), "IB_COMPLETION_ERROR", ["gpu1", "gpu3"]),
    "both ends": (
        completion("10.0.0.2", 8) + completion("10.0.0.1", 16),
        "IB_COMPLETION_ERROR",
        ["gpu1", "gpu2"],
    ),
    "common peer": (completion("gpu3", 0, 8), "IB_COMPLETION_ERROR", ["gpu3"]),
    "nameless common peer": (completion("10.0.0.9", 0, 8), "IB_COMPLETION_ERROR", []),
    "peer's port": (completion("10.0.0.9", 8) + warn(PORT, 24), "IB_COMPLETION_ERROR", ["gpu3"]),
    "protection": (completion("10.0.0.9", 8, status=4), "IB_COMPLETION_ERROR", []),
    "node": ([CANCELLED, "srun: error: Node failure on gpu2"], "NODE_FAILURE", ["gpu2"]),
    "batch host": ([CANCELLED], "NODE_FAILURE", []),
    "interface": (warn("Bootstrap : no socket interface found", 9), "IFACE_NOT_FOUND", []),
    "memory everywhere": ([x for r in range(32) for x in traceback(OOM, r)], "CUDA_OOM", []),
}


@pytest.mark.parametrize("case", CASES)
def test_only_hosts_at_fault_are_drained(case):
    lines, code, hosts = CASES[case]
    report = report_on(lines)
    assert report["verdict"]["code"] == code
    assert report["suspect_hosts"] == hosts_to_drain(report) == hosts


def test_the_host_of_a_rank_that_ran_out_of_memory_is_suspect_and_not_drained():
    report = report_on(traceback(OOM, 9))
    assert (report["suspect_hosts"], hosts_to_drain(report)) == (["gpu1"], [])


def test_of_two_hosts_the_peer_is_the_other_unless_both_report_it():
    one_way = completion("10.0.0.2", 0)
    assert hosts_to_drain(report_on(one_way, ranks=16)) == ["gpu0", "gpu1"]
    assert hosts_to_drain(report_on(one_way + completion("10.0.0.1", 8), ranks=16)) == []


@pytest.mark.parametrize("code", ["LINK_STUCK", "KERNEL_STUCK", "STREAM_STUCK"])
def test_a_stall_is_drained_unless_it_may_be_the_jobs_own_kernel(code):
    report = {"verdict": {"kind": "stalled", "code": code}, "suspect_hosts": ["gpu1"]}
    assert hosts_to_drain(report) == ([] if code == "STREAM_STUCK" else ["gpu1"])
