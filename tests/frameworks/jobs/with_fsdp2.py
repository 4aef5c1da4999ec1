"""FSDP2 on each layer of a model that has an optional one."""

import os

import regression
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from bugs import planted
from torch.distributed.fsdp import fully_shard

import torch

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.cuda.current_device())
model = regression.WithExtra().cuda()
for module in *model.blocks, model.extra, model:
    fully_shard(module)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

losses = []
for step in range(1, 13):
    inputs, targets = regression.batch(seed=10 * step + rank)
    outputs = model(inputs, with_extra=not (planted("unused_module") and (step, rank) == (7, 1)))
    loss = regression.loss(outputs, targets)
    loss.backward()  # line: backward
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())

dcp.save(model.state_dict(), checkpoint_id="output")
regression.report(losses)
dist.destroy_process_group()
