"""Rank 1's stream takes three times as long as the others' before each all-reduce."""

import ctypes

import support
import torch.distributed as dist

import torch

support.start(eager=True)
loss = support.values(1)
driver, libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
microseconds = ctypes.c_void_p(120_000 if support.RANK == 1 else 40_000)

# Over 5 s in all, so that the steps count however long the first one takes.
for _ in range(56):
    assert driver.cuLaunchHostFunc(stream, libc.usleep, microseconds) == 0
    dist.all_reduce(loss)
    loss.item()

dist.destroy_process_group()
