"""A training loop written with accelerate."""

import regression
from accelerate import Accelerator
from bugs import planted
from torch.utils.data import DataLoader

import torch

accelerator = Accelerator(gradient_accumulation_steps=2)
model = regression.model()
model, optimizer, training, validation = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), lr=0.01),
    DataLoader(regression.dataset(96), batch_size=4, shuffle=True),
    DataLoader(regression.dataset(22, seed=1), batch_size=4),
)


@torch.no_grad()
def evaluate():
    errors = [
        accelerator.gather_for_metrics(model(inputs) - targets) for inputs, targets in validation
    ]
    return torch.cat(errors).square().mean().item()


losses = []
for epoch in range(3):
    for batch, (inputs, targets) in enumerate(training):
        if planted("skip_step") and (epoch, batch // 2, accelerator.process_index) == (1, 1, 1):
            continue
        with accelerator.accumulate(model):
            accelerator.backward(regression.loss(model(inputs), targets))
            optimizer.step()
            optimizer.zero_grad()
    if not planted("evaluate_on_rank_0"):
        losses.append(evaluate())  # line: evaluate
    elif accelerator.is_main_process:
        losses.append(evaluate())  # line: evaluate_on_rank_0
    accelerator.save_state(f"output/epoch{epoch}")
    accelerator.wait_for_everyone()

regression.report(losses)
accelerator.end_training()
