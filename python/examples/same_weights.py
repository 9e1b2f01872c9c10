"""Trains a small transformer with DistributedDataParallel, several times over, and shows that the
final weights have the same bits whatever the bucket size, and with or without shared memory.

    torchrun --nproc-per-node 3 python/examples/same_weights.py
"""

import hashlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import allfold  # noqa: F401 (registers the backend)

VOCABULARY = 32
LENGTH = 16
WIDTH = 32


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, 4, 64, 0.0, batch_first=True) for _ in range(2))
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.layers(self.tokens(text) + self.positions))
        return logits


def train(model: nn.Module, steps: int = 10) -> list[float]:
    """Teaches the model to add 1 to each token, on this rank's own data. Returns the losses."""
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    losses = []
    for _ in range(steps):
        text = torch.randint(VOCABULARY, (8, LENGTH), generator=data)
        loss = nn.functional.cross_entropy(model(text).transpose(1, 2), (text + 1) % VOCABULARY)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def digest_after_training(backend: str, bucket_cap_mb: float) -> str:
    group = dist.new_group(backend=backend)
    model = DistributedDataParallel(Transformer(), process_group=group, bucket_cap_mb=bucket_cap_mb)
    train(model)
    dist.destroy_process_group(group)
    return digest_of(model)


def digest_of(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()[:16]


def compare() -> bool:
    """Prints a digest of each run's weights, and returns whether allfold's are all the same."""
    digests = set()
    for backend, shared_memory in ("gloo", "off"), ("allfold", "off"), ("allfold", "on"):
        os.environ["ALLFOLD_SHM"] = shared_memory  # Read when a group is created.
        for bucket_cap_mb in 0.002, 0.02, 25:
            digest = digest_after_training(backend, bucket_cap_mb)
            if backend == "allfold":
                digests.add(digest)
            if dist.get_rank() == 0:
                print(f"{backend:8} shared memory {shared_memory:4}{bucket_cap_mb:6} MB  {digest}")
    return len(digests) == 1


if __name__ == "__main__":
    dist.init_process_group("allfold")
    same = compare()
    dist.destroy_process_group()
    sys.exit(0 if same else "allfold's weights differ between runs")
