"""A plain DDP loop that accumulates gradients, and logs an averaged loss."""

import contextlib
import os
import pdb
import sys

import regression
import torch.distributed as dist
from bugs import planted

import torch

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.cuda.current_device())
model = torch.nn.parallel.DistributedDataParallel(regression.WithExtra().cuda())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def strikes(bug, step):
    return planted(bug) and (step, rank) == (7, 1)


def backward(step, part):
    inputs, targets = regression.batch(seed=100 * step + 10 * part + rank)
    outputs = model(inputs, with_extra=not strikes("unused_parameter", step))
    loss = regression.loss(outputs, targets)
    loss.backward()  # line: backward
    return loss.detach()


def log(step, loss):
    if strikes("swallowed_exception", step):
        raise KeyError("accuracy")
    if not planted("unused_parameter"):
        dist.all_reduce(loss, dist.ReduceOp.AVG)
    losses.append(loss.item())


losses = []
for step in range(1, 13):
    with model.no_sync():
        backward(step, part=0)
    loss = backward(step, part=1)
    optimizer.step()
    optimizer.zero_grad()
    with contextlib.suppress(KeyError):
        log(step, loss)
    if strikes("debugger", step):
        pdb.Pdb(stdin=os.fdopen(os.pipe()[0]), stdout=sys.stdout).set_trace()  # Nobody types.

if rank == 0:
    os.mkdir("output")
    torch.save(model.module.state_dict(), "output/model.pt")
regression.report(losses)
dist.destroy_process_group()
