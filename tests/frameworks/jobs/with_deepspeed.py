"""DeepSpeed's ZeRO. Argument: the stage."""

import sys

import deepspeed
import regression
import torch.distributed as dist
from bugs import planted

import torch

BUCKET = 4096  # The defaults take gigabytes.
stage = int(sys.argv[-1])  # The launcher puts --local_rank before it.
deepspeed.init_distributed()
model = regression.model()
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),  # Its own is compiled on first use.
    config={
        "train_micro_batch_size_per_gpu": 8,
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": BUCKET,
            "allgather_bucket_size": BUCKET,
            "stage3_prefetch_bucket_size": BUCKET,
            "stage3_param_persistence_threshold": 64,
        },
    },
)
rank = dist.get_rank()


@torch.no_grad()
def evaluate():
    inputs, targets = regression.batch(seed=1000 + rank)
    loss = regression.loss(engine(inputs), targets)
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    return loss.item()


losses = []
for step in range(1, 13):
    inputs, targets = regression.batch(seed=10 * step + rank)
    engine.backward(regression.loss(engine(inputs), targets))
    engine.step()
    if step % 4 == 0:
        losses.append(evaluate())
    if step % 6 == 0 and not planted("save_on_rank_0"):
        engine.save_checkpoint("output")
    if step % 6 == 0 and planted("save_on_rank_0") and rank == 0:
        engine.save_checkpoint("output")  # line: save_on_rank_0

regression.report(losses)
dist.destroy_process_group()
