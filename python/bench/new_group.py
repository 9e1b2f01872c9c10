"""Times dist.new_group, with one small allreduce on the new group.

torchrun --nproc-per-node 16 python/bench/new_group.py
scripts/run-ranks 8+8 python python/bench/new_group.py
"""

import sys
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from race import join_job, median_seconds, report

import allfold

made: list[Any] = []


def make(backend: str) -> None:
    made.append(dist.new_group(backend=backend))
    ranks = torch.ones(1)
    dist.all_reduce(ranks, group=made[-1])
    if ranks.item() != dist.get_world_size():
        sys.exit("a sum is wrong")


if __name__ == "__main__":
    join_job()
    seconds = median_seconds(
        {backend: partial(make, backend) for backend in ("gloo", "allfold")},
        rounds=9,
        after=lambda _: dist.destroy_process_group(made.pop()),
    )
    gloo, ours = seconds["gloo"] * 1e3, seconds["allfold"] * 1e3
    report(f"{allfold.describe()}\ngloo {gloo:.1f} ms, allfold {ours:.1f} ms, {gloo / ours:.2f}x")
    dist.destroy_process_group()
