"""Tensor parallelism inside FSDP2 on a 2 x 2 mesh, with checkpoints written in the background."""

import os

import regression
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from bugs import planted
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import torch

torch.cuda.set_device(int(os.environ["RANK"]))
dist.init_process_group("nccl", device_id=torch.cuda.current_device())
mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))
checkpoint_group = dist.new_group(backend="gloo")
replica = mesh["data"].get_local_rank()

model = regression.model().cuda()
for block in model:
    parallelize_module(block, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(block, mesh=mesh["data"])
fully_shard(model, mesh=mesh["data"])
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


@torch.no_grad()
def evaluate():
    inputs, targets = regression.batch(seed=1000 + replica)
    loss = regression.loss(model(inputs), targets)
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    return loss.item()


def save_whole_weights():
    weights = {name: weight.full_tensor() for name, weight in model.state_dict().items()}
    torch.save(weights, "whole.pt")


losses, saving = [], None
for step in range(1, 10):
    inputs, targets = regression.batch(seed=10 * step + replica)
    regression.loss(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 3 == 0:
        losses.append(evaluate())
    if step % 4 == 0:
        if saving:
            saving.result()
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
        skips = planted("skip_async_save") or planted("skip_awaited_save")
        if not (skips and step == 8 and dist.get_rank() == 2):
            saving = dcp.async_save(
                state, checkpoint_id=f"output/step{step}", process_group=checkpoint_group
            )
        if planted("skip_awaited_save"):
            saving.result()
    if step == 6 and planted("save_on_rank_0") and dist.get_rank() == 0:
        save_whole_weights()  # line: save_on_rank_0

saving.result()
regression.report(losses)
dist.destroy_process_group()
