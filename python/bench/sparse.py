"""Times dist.all_reduce of an embedding's sparse gradient.

torchrun --nproc-per-node 2 python/bench/sparse.py
"""

import sys
from functools import partial

import torch
import torch.distributed as dist
from race import make_groups, median_seconds, report

ROWS = 200_000


def gradient(lookups: int, width: int, skewed: bool) -> torch.Tensor:
    """Skewed lookups follow Zipf's law, as words do."""
    torch.manual_seed(dist.get_rank())
    weights = 1 / torch.arange(1, ROWS + 1) if skewed else torch.ones(ROWS)
    rows = torch.multinomial(weights, lookups, replacement=True)
    values = torch.randn(lookups, width)
    return torch.sparse_coo_tensor(rows[None], values, (ROWS, width), check_invariants=True)


def race(groups: dict[str, dist.ProcessGroup], source: torch.Tensor) -> dict[str, float]:
    tensors = {}

    def rewrite(name: str) -> None:
        tensors[name] = source.clone()

    def reduce(name: str) -> None:
        dist.all_reduce(tensors[name], group=groups[name])

    seconds = median_seconds({name: partial(reduce, name) for name in groups}, 7, 3, rewrite)
    expected = tensors["gloo"].coalesce()
    for tensor in tensors.values():
        same_rows = tensor.indices().equal(expected.indices())
        if not same_rows or not tensor.values().allclose(expected.values(), atol=1e-3):
            sys.exit("a sum differs from the gloo backend's")
    return seconds


if __name__ == "__main__":
    groups = make_groups()
    report("lookups  width     rows  gloo (ms)  speed-up  with shared memory off")
    for lookups, width in (512, 64), (8192, 64), (8192, 768), (65536, 128):
        for skewed in True, False:
            seconds = race(groups, gradient(lookups, width, skewed))
            gloo = seconds["gloo"]
            report(
                f"{lookups:7}{width:7}{'Zipf' if skewed else 'uniform':>9}{gloo * 1e3:11.2f}"
                f"{gloo / seconds['allfold']:10.1f}{gloo / seconds['network']:10.1f}"
            )
    dist.destroy_process_group()
