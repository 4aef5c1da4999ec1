"""Compares results on the GPU with the CPU's, and prints the name of each check that holds."""

import copy

import torch


def check(function):
    function()
    print(f"{function.__name__} holds")


def same_on_both(compute):
    torch.testing.assert_close(compute("cuda"), compute("cpu"), check_device=False)


@check
def training():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Embedding(20, 8),
        torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        torch.nn.Conv1d(5, 5, 3),
        torch.nn.BatchNorm1d(5),
    )
    tokens, labels = torch.randint(20, (4, 5)), torch.randint(5, (4, 6))

    def train(device):
        model = copy.deepcopy(layers).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            logits = model(tokens.to(device))
            torch.nn.functional.cross_entropy(logits, labels.to(device)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        return model.state_dict()

    same_on_both(train)


@check
def views_and_outputs():
    def compute(device):
        table = torch.arange(12.0, device=device).view(3, 4)
        table[:, 1].mul_(2)
        table[1:].copy_(torch.ones(4, dtype=torch.int8))
        grown = torch.empty(0, device=device)
        assert torch.cat([table, table.flip(0)], out=grown) is grown
        return table.t().contiguous(), grown, table[table > 1], table.half().max(dim=1).indices

    same_on_both(compute)


@check
def plain_numbers():
    def compute(device):
        counts = torch.arange(6, device=device)
        return counts % 4, counts % 2.5, 2**counts, counts.half() * 0.5, counts & 1, 7 - counts

    same_on_both(compute)


@check
def own_generator():
    cpu_state = torch.get_rng_state()
    torch.cuda.manual_seed(1)
    gpu_state = torch.cuda.get_rng_state()
    first, second = torch.rand(8, device="cuda"), torch.rand(8, device="cuda")
    torch.cuda.set_rng_state(gpu_state)
    assert torch.equal(torch.rand(8, device="cuda"), first)
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)


@check
def other_device():
    total = torch.ones(3, device="cuda:1").sum()
    assert (total.device.index, total.item()) == (1, 3)
