"""A small GPT from megatron-core, with tensor parallelism of 2 and its distributed checkpoints."""

import os
from pathlib import Path

import torch.distributed as dist
from bugs import planted
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

import torch

LENGTH, VOCABULARY, MICRO_BATCH = 8, 32, 2


def forward(starts, model):
    """Each text counts upwards, which is quickly learnt."""
    positions = torch.arange(LENGTH, device="cuda").expand(MICRO_BATCH, -1)
    tokens = (positions + next(starts)) % VOCABULARY
    future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda").triu(1)
    losses = model(tokens, positions, future, labels=(tokens + 1) % VOCABULARY)
    return losses, lambda losses: (losses.mean(), {"loss": losses.mean().detach()})


def run(model, forward_only):
    (result,) = get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=iter([parallel_state.get_data_parallel_rank()]),
        model=model,
        num_microbatches=1,
        seq_length=LENGTH,
        micro_batch_size=MICRO_BATCH,
        forward_only=forward_only,
    )
    return result["loss"]


@torch.no_grad()
def evaluate(model):
    model.eval()
    loss = run(model, forward_only=True)
    model.train()
    dist.all_reduce(loss, dist.ReduceOp.AVG, parallel_state.get_data_parallel_group())
    return loss.item()


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)

    config = TransformerConfig(
        num_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        tensor_model_parallel_size=2,
        finalize_model_grads_func=finalize_model_grads,
    )
    gpt = GPTModel(config, get_gpt_layer_local_spec(), VOCABULARY, LENGTH).cuda()
    model = DistributedDataParallel(config, DistributedDataParallelConfig(), gpt)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=0.02), [model])

    losses = []
    for step in range(1, 10):
        model.zero_grad_buffer()
        optimizer.zero_grad()
        run(model, forward_only=False)
        optimizer.step()
        if step % 3 == 0:
            losses.append(evaluate(model))
        if step % 4 == 0:
            folder = Path(f"output/step{step}")
            folder.mkdir(parents=True, exist_ok=True)
            if not planted("save_on_rank_0") or dist.get_rank() == 0:
                dist_checkpointing.save(gpt.sharded_state_dict(), folder)  # line: save_on_rank_0

    print(f"loss went from {losses[0]} to {losses[-1]}")
    dist.destroy_process_group()
