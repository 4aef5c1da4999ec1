"""A task that the jobs share, small enough to learn in a few steps."""

import torch

WIDTH = 16


def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(block(), block())


def block():
    return torch.nn.Sequential(
        torch.nn.Linear(WIDTH, 2 * WIDTH), torch.nn.Tanh(), torch.nn.Linear(2 * WIDTH, WIDTH)
    )


class WithExtra(torch.nn.Module):
    """The output of `extra` can go unused, as a vision tower's does on a batch of text."""

    def __init__(self):
        super().__init__()
        self.blocks, self.extra = model(), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs, with_extra):
        hidden = self.blocks[0](inputs)
        extra = self.extra(hidden)
        return self.blocks[1](hidden + extra if with_extra else hidden)


def dataset(size, seed=0):
    inputs = torch.randn(size, WIDTH, generator=torch.Generator().manual_seed(seed))
    return torch.utils.data.TensorDataset(inputs, inputs / 4 + 1)


def batch(seed, size=8):
    """Inputs and targets on the current GPU."""
    return [tensor.cuda() for tensor in dataset(size, seed).tensors]


def loss(outputs, targets):
    return torch.nn.functional.mse_loss(outputs, targets)


def report(losses):
    print(f"loss went from {losses[0]} to {losses[-1]}")
