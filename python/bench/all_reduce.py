"""Times dist.all_reduce on allfold and on the gloo backend, and checks every result.

torchrun --nproc-per-node 2 python/bench/all_reduce.py [BYTES ...]
"""

import statistics
import sys
from functools import partial

import torch
import torch.distributed as dist
from race import SIZES, calls_for, make_groups, median_seconds, report

import allfold


def measure(groups: dict[str, dist.ProcessGroup], dtype: torch.dtype, size: int) -> list[float]:
    count = size // dtype.itemsize
    ranks = dist.get_world_size()
    pattern = torch.arange(count) % 7 + 1  # Small integers, so that any order gives the same sum.
    source = (pattern + dist.get_rank() % 2).to(dtype)
    expected = (pattern * ranks + ranks // 2).to(dtype)
    tensors = dict.fromkeys(groups, torch.empty_like(source))
    tensors["shared"] = allfold.shared_zeros(count, dtype, groups["allfold"])
    groups = {**groups, "shared": groups["allfold"]}

    def check(name: str) -> None:
        if not tensors[name].equal(expected):
            sys.exit(f"{name} gave a wrong sum")

    seconds = median_seconds(
        {name: partial(dist.all_reduce, tensors[name], group=groups[name]) for name in groups},
        rounds=10,
        calls=calls_for(size),
        before=lambda name: tensors[name].copy_(source),
        after=check,
    )
    gloo = seconds.pop("gloo")
    cells = "".join(f"{time * 1e6:10.1f}{gloo / time:6.1f}x" for time in seconds.values())
    report(f"{dtype!s:15}{size:10}{gloo * 1e6:10.1f}{cells}")
    return [gloo / time for time in seconds.values()]


if __name__ == "__main__":
    groups = make_groups()
    report(f"torch {torch.__version__}; {allfold.describe(groups['allfold'])}; microseconds")
    report(f"{'':15}{'bytes':>10}{'gloo':>10}{'allfold':>17}{'ALLFOLD_SHM=0':>17}{'shared':>17}")
    for dtype in torch.float32, torch.bfloat16:
        sizes = [int(argument) for argument in sys.argv[1:]] or SIZES
        columns = zip(*(measure(groups, dtype, size) for size in sizes), strict=True)
        means = "".join(f"{statistics.geometric_mean(column):16.1f}x" for column in columns)
        report(f"{'geometric mean':>35}{means}")
    dist.destroy_process_group()
