"""first_node.py NODES: the first 8 ranks of a job, which hang after 2,050 calls each.

Their NCCL does nothing, so the other nodes need not exist: play_nodes stands in for them.
"""

import ctypes
import os
import signal
import subprocess
import sys

from harness import BUILD

RANKS, STEPS, LAYERS, DEPTH = 8, 50, 40, 30
FLOAT32, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


def run_rank(rank, world_size):
    nccl = ctypes.CDLL(str(BUILD / "tests/libreplay_nccl.so"))

    def join(name, size):
        comm = ctypes.c_void_p()
        assert nccl.ncclCommInitRank(ctypes.byref(comm), size, UniqueId(name), rank) == 0
        return comm

    def all_reduce(comm, count, depth):
        if depth > 0:
            return all_reduce(comm, count, depth - 1)
        assert nccl.ncclAllReduce(None, None, ctypes.c_size_t(count), FLOAT32, SUM, comm, None) == 0

    world, node = join(b"world", world_size), join(b"node", RANKS)
    for _ in range(STEPS):
        for layer in range(LAYERS):
            all_reduce(node, 1024 + layer, DEPTH + layer)  # Each depth is a site of its own.
        all_reduce(world, 1, DEPTH)
    print("waiting", flush=True)
    signal.pause()


def launch(nodes):
    job = {"WORLD_SIZE": str(nodes * RANKS), "MASTER_ADDR": "node0", "MASTER_PORT": "29500"}
    ranks = [
        subprocess.Popen([sys.executable, __file__], env=os.environ | job | {"RANK": str(rank)})
        for rank in range(RANKS)
    ]
    for rank in ranks:
        rank.wait()


if len(sys.argv) > 1:
    launch(int(sys.argv[1]))
else:
    run_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
