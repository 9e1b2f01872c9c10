"""Starts its own workers, in the way that the first argument names."""

import sys

import torch
import torch.distributed as dist


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    tensor = torch.tensor([rank + 1.0])
    dist.all_reduce(tensor)
    assert (tensor.item(), dist.get_backend()) == (3, "gloo")
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, (sys.argv[2],), 2, start_method=sys.argv[1])
