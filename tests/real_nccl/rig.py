"""Starts ranks on NVIDIA's own NCCL with no GPU. See docs/real-nccl.md."""

import json
import re
import socket
from pathlib import Path

from harness.job import Job, free_port
from harness.paths import BUILD, CACHE
from harness.waiting import DEADLINE

PROGRAMS = BUILD / "tests/real_nccl"


def wheel_library(environment):
    """The libnccl in a cached Python environment, such as nccl-pinned or nccl-newest."""
    pattern = f"{environment}/lib/python*/site-packages/nvidia/nccl/lib/libnccl.so.2"
    found = list(CACHE.glob(pattern))
    assert found, f"no {CACHE / pattern}. Run scripts/setup real-nccl"
    return found[0]


class Rig(Job):
    """A job in which each rank is a host of its own, and all talk over loopback sockets."""

    def __init__(self, folder, env=None, preload=True, library=None):
        self.ras_port = free_port()
        self._library = Path(library or wheel_library("nccl-pinned"))
        settings = {
            "NCCLSPY_SIM_DEVICES": 1,
            "NCCL_TOPO_FILE": Path(__file__).with_name("topology.xml"),
            "NCCL_SOCKET_IFNAME": "=lo",
            "NCCL_SOCKET_FAMILY": "AF_INET",
            "NCCL_RAS_ADDR": f"127.0.0.1:{self.ras_port}",
            "NCCL_NET": "Socket",
            "NCCL_NET_PLUGIN": "none",
            "NCCL_IB_DISABLE": 1,
            "NCCL_ALGO": "Ring",
            "NCCL_PROTO": "Simple",
            "NCCL_P2P_LL_THRESHOLD": 0,
            "NCCL_CUMEM_ENABLE": 0,
            "NCCL_CUMEM_HOST_ENABLE": 0,
            "NCCL_MAX_NCHANNELS": 2,
            "NCCL_DEBUG": "WARN",
        }
        super().__init__(folder, settings | (env or {}), preload)

    def start_traffic(self, ranks, env=None, rank_env=None, only=None):
        """Starts ranks that repeat an operation, and returns their processes."""
        return self.start_program(["rig_traffic"], ranks, env, rank_env, only)

    def start_program(self, command, ranks, env=None, rank_env=None, only=None):
        """Like `start_ranks`, for a program in tests/real_nccl/programs."""
        shared = {"LD_LIBRARY_PATH": self._library.parent, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        own = {r: {"NCCL_HOSTID": f"host{r}"} | (rank_env or {}).get(r, {}) for r in range(ranks)}
        program = [PROGRAMS / command[0], *command[1:]]
        return self.start_ranks(program, ranks, shared | (env or {}), own, only)

    def log(self, rank):
        return self.folder / f"rank{rank}.log"

    def finished_rounds(self, rank):
        counts = re.findall(r"finished (\d+) rounds", self.log(rank).read_text())
        return int(counts[-1]) if counts else 0

    def throughput(self, rank):
        """In MB of the operation's size per second, once the rank has ended."""
        return float(re.search(r"throughput (\S+) MB/s", self.log(rank).read_text())[1])

    def wait_for_rounds(self, rounds, rank=0):
        self.wait_for(lambda: self.finished_rounds(rank) >= rounds, f"{rounds} rounds")

    def wait_for_fault(self):
        self.wait_for_output("rig: fault struck")

    def ras_status(self):
        """What NCCL's RAS says of this job."""
        address = ("127.0.0.1", self.ras_port)
        with socket.create_connection(address, DEADLINE) as ras, ras.makefile() as answers:
            ras.sendall(b"SET FORMAT json\n")
            assert answers.readline() == "OK\n"
            ras.sendall(b"STATUS\n")
            return json.load(answers)
