"""DDP on NCCL, with metrics over Gloo, a flag in the store and checkpoints by helper processes."""

import os
import time

import regression
import torch.distributed as dist
from bugs import planted

import torch


def hangs_if(bug, guilty):
    if planted(bug) and int(os.environ["RANK"]) == guilty:
        time.sleep(3600)  # line: hang


def report_metrics(loss, step):
    hangs_if("stuck_before_gloo", 1 if step == 6 else -1)
    if planted("skip_gloo") and (step, dist.get_rank()) == (6, 1):
        return
    dist.all_gather_object([None] * dist.get_world_size(), {"loss": loss}, group=cpu_group)


def publish_vocabulary():
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() == 2:
        hangs_if("key_never_set", 2)
        store.set("vocabulary", "ready")
    store.wait(["vocabulary"])


def save_on_rank_0(step):
    folder = "absent" if planted("checkpoint_raises") and step == 8 else "."
    try:
        if dist.get_rank() == 0:
            open(f"{folder}/latest", "w").close()  # line: checkpoint_raises
    except OSError:
        dist.barrier()
        time.sleep(3600)  # Real NCCL can let it through, and its exit would end the job.


def save_in_helper_processes(model):
    # The import takes seconds, and most bugs never get here.
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType, async_save

    async_save(
        {name: weight.cpu() for name, weight in model.state_dict().items()},
        checkpoint_id="output",
        process_group=cpu_group,
        async_checkpointer_type=AsyncCheckpointerType.PROCESS,
    ).result()


def train():
    model = torch.nn.parallel.DistributedDataParallel(regression.model().cuda())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    publish_vocabulary()
    losses = []
    for step in range(1, 10):
        inputs, targets = regression.batch(seed=10 * step + dist.get_rank())
        loss = regression.loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        report_metrics(losses[-1], step)
        save_on_rank_0(step)
    summary = {} if planted("most_raise") and dist.get_rank() > 0 else {"best": min(losses)}
    print(summary["best"])  # line: most_raise
    dist.barrier()
    regression.report(losses)
    save_in_helper_processes(model)


if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["RANK"]))
    hangs_if("rank_0_before_rendezvous", 0)
    hangs_if("rank_2_before_rendezvous", 2)
    dist.init_process_group("nccl", device_id=torch.cuda.current_device())
    hangs_if("stuck_before_new_group", 1)
    cpu_group = dist.new_group(backend="gloo")
    hangs_if("stuck_before_nccl_group", 0)
    dist.new_group(backend="nccl")
    try:
        train()
    finally:
        dist.destroy_process_group()
    if os.environ["RANK"] == "0":
        time.sleep(1)  # An upload, say. Each rank stops its own helper as it exits.
