"""One rank of a large job on the instant NCCL: real_sizes.py PATTERN [FAULTY_RANK].

It prints how many MiB of private memory, and how many mappings, the pattern added.
"""

import ctypes
import json
import os
import random
import sys
from contextlib import contextmanager
from pathlib import Path

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FAULTY = sys.argv[2:] == [str(RANK)]
FLOAT32, STACKS, DEPTH = 7, 10_000, 60
nccl = ctypes.CDLL(os.environ["NCCL_LIBRARY"])


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


def join(name, size, rank):
    comm = ctypes.c_void_p()
    nccl.ncclCommInitRank(ctypes.byref(comm), size, UniqueId(name), rank)
    return comm


def transfer(call, count, peer, comm):
    call(None, ctypes.c_size_t(count), FLOAT32, peer, comm, None)


def all_reduce(count):
    nccl.ncclAllReduce(None, None, ctypes.c_size_t(count), FLOAT32, 0, world, None)


@contextmanager
def group():
    nccl.ncclGroupStart()
    yield
    nccl.ncclGroupEnd()


def checkpoint():
    """Rank 0 gathers and scatters. Then it and the last rank are the stages of a pipeline."""
    for at_root, elsewhere in ((nccl.ncclRecv, nccl.ncclSend), (nccl.ncclSend, nccl.ncclRecv)):
        with group():
            for peer in range(1, SIZE) if RANK == 0 else [0]:
                count = 64 + max(peer, RANK) + (FAULTY and elsewhere is nccl.ncclRecv)
                transfer(elsewhere if RANK else at_root, count, peer, world)
    if RANK in (0, SIZE - 1):
        stage = int(RANK != 0)
        pipeline = join(b"pipeline", 2, stage)
        for call in 50 * [nccl.ncclSend, nccl.ncclRecv][:: -1 if stage else 1]:
            transfer(call, 1 << 24, 1 - stage, pipeline)


def all_to_all():
    """A healthy one runs until each peer counts as busy."""
    for step in range(3 if sys.argv[2:] else 33):
        with group():
            for peer in range(SIZE):
                transfer(nccl.ncclSend, 64 + (FAULTY and step == 1 and peer == 0), peer, world)
                transfer(nccl.ncclRecv, 64, peer, world)


def stacks():
    """Each has an outer and an inner frame of its own, and common ones in an order of its own."""
    source = "".join(
        f"def layer_{number}(rest, count):\n    return rest.pop()(rest, count)\n"
        for number in range(2000)
    )
    layers = {}
    exec(compile(source, "/site-packages/framework/layers.py", "exec"), {}, layers)
    layers, chance = list(layers.values()), random.Random(1)
    for number in range(STACKS):
        source = (
            f"def inner_{number}(rest, count):\n    all_reduce(count)\n"
            f"def outer_{number}(rest, count):\n    rest.pop()(rest, count)\n"
        )
        own = {}
        exec(compile(source, f"/project/models/model_{number}.py", "exec"), globals(), own)
        inner, outer = own.values()
        # With all_reduce, outer, this function and the module.
        outer([inner, *chance.choices(layers, k=DEPTH - 5)], 8 + (FAULTY and number == STACKS - 1))


def memory():
    (private,) = (
        int(line.split()[1]) / 1024
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith("RssAnon")
    )
    return private, len(Path("/proc/self/maps").read_text().splitlines())


world = join(b"world", SIZE, RANK)
before = memory()
globals()[sys.argv[1]]()
print(json.dumps([now - then for now, then in zip(memory(), before)]))
