"""One rank fails to save and enters a barrier, while the others train on. Argument: the rank."""

import sys
import time

import support
import torch.distributed as dist

import torch

culprit = int(sys.argv[1])
support.start()
model = torch.nn.parallel.DistributedDataParallel(support.small_model().cuda())


def save(step):
    failing = step == support.FAULT_STEP and support.RANK == culprit
    try:
        path = f"{'absent' if failing else '.'}/checkpoint{support.RANK}"
        torch.save({"step": step}, path)  # line: save
    except (OSError, RuntimeError):
        dist.barrier()  # line: barrier
        time.sleep(3600)  # Real NCCL can let it through, and its exit would end the job.


for step in range(20):
    support.reach(step)
    save(step)
    model(support.values(4, 8)).sum().backward()
    torch.cuda.synchronize()
