"""PyTorch's 1F1B schedule, with one stage on each rank."""

import os

import regression
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from bugs import planted
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import torch

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank, stages = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)
block = regression.block().to(device)
optimizer = torch.optim.AdamW(block.parameters(), lr=0.01)
stage = PipelineStage(block, rank, stages, device)
microbatches = 6 if planted("more_microbatches") and rank == 1 else 4
schedule = Schedule1F1B(stage, microbatches, loss_fn=regression.loss)


def through_pipeline(run, seed):
    """Returns the mean loss, which only the last stage knows at first."""
    inputs, targets = regression.batch(seed)
    losses = []
    if stage.is_first:
        run(inputs)
    elif stage.is_last:
        run(target=targets, losses=losses)
    else:
        run()  # line: middle
    loss = torch.stack(losses).mean().detach() if losses else torch.zeros((), device=device)
    dist.broadcast(loss, src=stages - 1)
    return loss.item()


def save(step):
    dcp.save({f"stage{rank}": block.state_dict()}, checkpoint_id=f"output/step{step}")


losses = []
for step in range(1, 10):
    through_pipeline(schedule.step, seed=step)
    optimizer.step()
    optimizer.zero_grad()
    if step % 3 == 0:
        losses.append(through_pipeline(schedule.eval, seed=1000))
    if step % 4 == 0 and not planted("save_on_rank_0"):
        save(step)
    if step % 4 == 0 and planted("save_on_rank_0") and rank == 0:
        save(step)  # line: save_on_rank_0

regression.report(losses)
dist.destroy_process_group()
