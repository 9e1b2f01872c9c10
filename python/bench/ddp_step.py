"""Times a DistributedDataParallel step with 100 MB of gradients, which is ResNet-50's size.

torchrun --nproc-per-node 2 python/bench/ddp_step.py
BATCH=64 scripts/run-ranks --rate 10gbit 1+1 python python/bench/ddp_step.py
"""

import os
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
from race import make_groups, median_seconds, report
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

import allfold

WIDTH = 1024
LAYERS = 24
BATCH = int(os.environ.get("BATCH", "4"))


def make_model() -> nn.Module:
    torch.manual_seed(0)
    layers = ((nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(LAYERS))
    return nn.Sequential(*(module for layer in layers for module in layer))


def make_step(model: nn.Module) -> Callable[[], None]:
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    inputs, targets = torch.randn(2, BATCH, WIDTH, generator=data)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        torch.autograd.backward(nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()

    return step


def make_sharded_step(
    model: nn.Module, group: dist.ProcessGroup, overlap: bool
) -> Callable[[], None]:
    """The same step with GradientSum, and one shard for each rank."""
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    inputs, targets = torch.randn(2, BATCH, WIDTH, generator=data)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    gradients = allfold.GradientSum(model.parameters(), group.size(), group, overlap=overlap)

    def step() -> None:
        for _ in gradients:
            torch.autograd.backward(nn.functional.mse_loss(model(inputs), targets) / group.size())
        gradients.all_reduce()
        optimizer.step()

    return step


if __name__ == "__main__":
    torch.set_num_threads(1)
    groups = make_groups()
    models: dict[str, nn.Module] = {
        name: DistributedDataParallel(make_model(), process_group=group)
        for name, group in groups.items()
    }
    alone, _ = dist.new_subgroups(1, backend="gloo")
    silent = DistributedDataParallel(make_model(), process_group=alone)
    steps = {name: make_step(model) for name, model in models.items()}
    for name, overlap in ("GradientSum", False), ("with overlap", True):
        models[name] = make_model()
        steps[name] = make_sharded_step(models[name], groups["allfold"], overlap)
    steps |= {"no communication": make_step(silent), "no DDP": make_step(make_model())}
    seconds = median_seconds(steps, rounds=25)

    weights = {name: parameters_to_vector(model.parameters()) for name, model in models.items()}
    if not all(torch.allclose(own, weights["gloo"], atol=1e-5) for own in weights.values()):
        sys.exit("the weights differ from the gloo backend's")
    overhead = seconds["gloo"] - seconds["no communication"]
    for name, time in seconds.items():
        removed = f"{(seconds['gloo'] - time) / overhead:6.0%} of gloo's overhead removed"
        report(f"{name:18}{time * 1e3:7.1f} ms{removed if name in models else ''}")
    dist.destroy_process_group()
