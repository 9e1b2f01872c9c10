"""DDP, FSDP2 and GradientSum get shared buffers without asking."""

from pathlib import Path

import torch
import torch.distributed as dist
from processes import run_ranks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import allfold


def is_shared(tensor):
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [m[0].split("-") for m in maps if "memfd:allfold" in "".join(m[5:])]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


def batch_of(rank):
    return torch.full((1, 256), rank + 1.0)


def train_each_way(job):
    job.connect()
    expected = torch.full((256, 256), 1.5)

    layer = torch.nn.Linear(256, 256, bias=False)
    model = DistributedDataParallel(layer, gradient_as_bucket_view=True)
    for _ in range(3):  # Each epoch forks a worker, while the gradients are in the bucket.
        for batch in DataLoader(batch_of(job.rank), num_workers=1):
            model.zero_grad()
            model(batch).sum().backward()
    assert layer.weight.grad.equal(expected)
    assert is_shared(layer.weight.grad)

    layer = torch.nn.Linear(256, 256, bias=False, dtype=torch.complex64)
    model = DistributedDataParallel(layer)
    model(batch_of(job.rank).to(torch.complex64)).real.sum().backward()
    assert layer.weight.grad.equal(expected.to(torch.complex64))

    layer = torch.nn.Linear(256, 256, bias=False)
    total = allfold.GradientSum(layer.parameters(), 2)
    for shard in total:
        layer(batch_of(shard)).sum().backward()
    total.all_reduce()
    assert layer.weight.grad.equal(2 * expected)
    assert is_shared(layer.weight.grad)

    layer = torch.nn.Linear(256, 256, bias=False)
    fully_shard(layer, mesh=init_device_mesh("cpu", (2,)))
    layer(batch_of(job.rank)).sum().backward()
    assert layer.weight.grad.full_tensor().equal(expected)
    has_allocator = hasattr(FSDPModule, "set_custom_reduce_scatter")
    assert is_shared(layer.weight.grad.to_local()) == has_allocator
    dist.destroy_process_group()


def test_training_gets_them_unasked(tmp_path):
    assert run_ranks(train_each_way, 2, tmp_path, lambda rank: {}) == [0, 0]
