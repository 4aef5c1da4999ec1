"""Times all-reduces. With the argument `cut`, rank 0's data then stops reaching rank 1."""

import statistics
import sys
import time

import sockets
import support
import torch.distributed as dist

import torch

ROUNDS = int(sys.argv[2])

support.start(eager=True)
small, large = support.values(256, fill=0), support.values(4 << 20, fill=0)

for name, tensor in (("1 KiB", small), ("16 MiB", large)):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    support.say(f"takes {statistics.median(times) * 1e6:.1f} us for {name}")

if sys.argv[1] == "cut":
    if support.RANK == 0:
        support.say(f"cuts {sockets.divert_busy_sockets()} sockets")
    dist.all_reduce(large)
    support.reach(support.FAULT_STEP)
    torch.cuda.synchronize()
dist.destroy_process_group()
