"""A DDP loop with several buckets, whose ranks take as long as pacing.py says."""

import os

import pacing
import regression
import torch.distributed as dist

import torch

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl", device_id=torch.cuda.current_device())
model = torch.nn.parallel.DistributedDataParallel(regression.model().cuda(), bucket_cap_mb=0.002)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in pacing.each_step():
    inputs, targets = regression.batch(seed=step)
    pacing.compute()
    loss = regression.loss(model(inputs), targets)
    loss.backward()  # line: after_slow_work
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(loss := loss.detach())  # line: before_slow_work
    loss.item()

dist.destroy_process_group()
