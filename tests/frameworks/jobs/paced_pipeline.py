"""PyTorch's 1F1B schedule, whose stages take as long for a microbatch as pacing.py says."""

import os

import pacing
import regression
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import torch

MICROBATCHES = 8

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank, stages = dist.get_rank(), dist.get_world_size()

block = torch.nn.Linear(regression.WIDTH, regression.WIDTH).to(device)
block.register_forward_hook(lambda *_: pacing.compute())
optimizer = torch.optim.SGD(block.parameters(), lr=0.01)
stage = PipelineStage(block, rank, stages, device)
schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=regression.loss)

for step in pacing.each_step():
    inputs, targets = regression.batch(seed=step)
    arguments = [inputs] if stage.is_first else []
    target = targets if stage.is_last else None
    schedule.step(*arguments, target=target)  # line: after_slow_work
    optimizer.step()
    optimizer.zero_grad()
    dist.barrier()

dist.destroy_process_group()
