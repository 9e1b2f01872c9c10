"""Trains a model with torch.distributed.pipelining, a stage on each rank, and checks each stage's
weights against those of the whole model in one process.

    torchrun --nproc-per-node 3 python/examples/pipeline.py
"""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import allfold  # noqa: F401 (registers the backend)

WIDTH = 64
MICROBATCHES = 8


def train() -> bool:
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    whole = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(size)))
    own = copy.deepcopy(whole[rank])
    stage = PipelineStage(own, rank, size, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, nn.functional.mse_loss)
    optimizer = torch.optim.SGD([*own.parameters(), *whole.parameters()], lr=1)
    for step in range(5):
        inputs, targets = torch.randn(2, 4 * MICROBATCHES, WIDTH)
        optimizer.zero_grad()
        schedule.step(*[inputs] * (rank == 0), target=targets if rank == size - 1 else None)
        loss = nn.functional.mse_loss(whole(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        if rank == 0:
            print(f"step {step}: the loss is {loss.item():.4f}")
    pairs = zip(own.parameters(), whole[rank].parameters(), strict=True)
    return all(torch.allclose(staged, plain, atol=1e-6) for staged, plain in pairs)


if __name__ == "__main__":
    dist.init_process_group("allfold")
    same = train()
    dist.destroy_process_group()
    sys.exit(0 if same else "a stage's weights differ from the whole model's")
