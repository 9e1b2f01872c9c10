"""Times all_to_all and gather beside the gloo backend, and a small asynchronous all_reduce beside
the blocking one. It checks every result.

torchrun --nproc-per-node 2 python/bench/collectives.py
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from race import SIZES, calls_for, make_groups, median_seconds, report

import allfold

# For a size in bytes: the call on a group, its input, its outputs, and what they must become.
Case = tuple[Callable[..., object], torch.Tensor, list[torch.Tensor], list[torch.Tensor]]


def block(sender: int, receiver: int, size: int) -> torch.Tensor:
    count = max(size // 4 // dist.get_world_size(), 1)
    return (torch.arange(count) % 1000 + 1).float() + 1000 * sender + receiver / 8


def all_to_all(size: int) -> Case:
    rank, ranks = dist.get_rank(), range(dist.get_world_size())
    source = torch.cat([block(rank, other, size) for other in ranks])
    output = torch.empty_like(source)
    expected = torch.cat([block(other, rank, size) for other in ranks])
    return partial(dist.all_to_all_single, output, source), source, [output], [expected]


def gather(size: int) -> Case:
    source = block(dist.get_rank(), 0, size)
    senders = range(dist.get_world_size() if dist.get_rank() == 0 else 0)
    outputs = [torch.empty_like(source) for _ in senders]
    expected = [block(other, 0, size) for other in senders]
    return partial(dist.gather, source, outputs or None, 0), source, outputs, expected


def speed_up(groups: dict[str, dist.ProcessGroup], make: Callable[[int], Case], size: int) -> float:
    call, source, outputs, expected = make(size)
    original = source.clone()

    def rewrite(_: str) -> None:
        for output in outputs:
            output.zero_()
        source.copy_(original)

    def check(name: str) -> None:
        if not all(map(torch.equal, outputs, expected)):
            sys.exit(f"{name} gave a wrong result")

    contenders = {name: partial(call, group=groups[name]) for name in ("gloo", "allfold")}
    gloo, ours = median_seconds(contenders, 10, calls_for(size), rewrite, check).values()
    report(f"{make.__name__:12}{size:10}{gloo * 1e6:10.1f}{ours * 1e6:10.1f}{gloo / ours:7.1f}x")
    return gloo / ours


def compare_async(size: int) -> None:
    tensor = torch.empty(size // 4)

    def start_and_wait() -> None:
        work = dist.all_reduce(tensor, async_op=True)
        assert work is not None
        work.wait()

    def check(name: str) -> None:
        if not tensor.eq(1.5 * dist.get_world_size()).all():
            sys.exit(f"{name} gave a wrong sum")

    contenders = {"blocking": lambda: dist.all_reduce(tensor), "async": start_and_wait}
    blocking, later = median_seconds(
        contenders, 15, 30, lambda _: tensor.fill_(1.5), check
    ).values()
    report(f"{'':12}{size:10}{blocking * 1e6:10.1f}{later * 1e6:10.1f}{later / blocking:7.2f}x")


if __name__ == "__main__":
    groups = make_groups()
    report(f"torch {torch.__version__}; {allfold.describe()}; microseconds")
    report(f"{'':12}{'bytes':>10}{'gloo':>10}{'allfold':>10}")
    for make in all_to_all, gather:
        mean = statistics.geometric_mean([speed_up(groups, make, size) for size in SIZES])
        report(f"{make.__name__:12}{'geometric mean':>30}{mean:7.1f}x")
    report(f"{'all_reduce':12}{'':10}{'blocking':>10}{'async':>10}")
    for size in 8, 1 << 10, 16 << 10, 64 << 10:
        compare_async(size)
    dist.destroy_process_group()
