"""Compares allfold with the gloo backend on this machine, and checks every result."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, spawn

from ._groups import describe

SIZES = {"8 B": 8, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "8 MiB": 8 << 20}

Collective = Callable[[dist.ProcessGroup | None], object]


def prepare(name: str, size: int) -> tuple[Collective, Callable[[], object], Callable[[], bool]]:
    """Returns three functions: to make the call, to reset its buffers, and to check its result."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    count = max(size // 4 // (ranks if name == "all_gather" else 1), 1)
    pattern = (torch.arange(count) % 251 + 1).float()  # Integers, so any order gives one sum.
    inputs = [pattern + other for other in range(ranks)]
    own = torch.empty(count)
    gathered = torch.empty(ranks, count)
    blocks = list(gathered)
    forms: dict[str, tuple[Collective, torch.Tensor, torch.Tensor]] = {
        "all_reduce": (lambda g: dist.all_reduce(own, group=g), own, torch.stack(inputs).sum(0)),
        "all_gather": (lambda g: dist.all_gather(blocks, own, g), gathered, torch.stack(inputs)),
        "broadcast": (lambda g: dist.broadcast(own, 0, g), own, inputs[0]),
    }
    call, result, expected = forms[name]
    return call, lambda: (result.zero_(), own.copy_(inputs[rank])), lambda: result.equal(expected)


def compare(name: str, size: int, groups: dict[str, dist.ProcessGroup | None]) -> list[float]:
    """Times a collective on each group in turn. Returns the slowest rank's median seconds."""
    call, rewrite, is_right = prepare(name, size)
    rounds, calls = 4, 3 if size > 1 << 20 else 15
    seconds = torch.zeros(len(groups), rounds, calls, dtype=torch.float64)
    for round_ in range(rounds):
        for index, (backend, group) in enumerate(groups.items()):
            for number in range(calls):
                rewrite()
                dist.barrier()
                start = time.perf_counter()
                call(group)
                seconds[index, round_, number] = time.perf_counter() - start
                dist.barrier()  # A rank that is done must not take a core from one that is not.
                if not is_right():
                    raise ArithmeticError(f"{backend}'s {name} of {size} bytes is wrong")
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return [float(times[1:].median()) for times in seconds]  # The first round warms up.


def run_rank(rank: int, ranks: int, folder: str) -> None:
    def say(line: str) -> None:
        if rank == 0:
            print(line, flush=True)

    torch.set_num_threads(1)
    store = FileStore(str(Path(folder) / "store"), ranks)
    timeout = timedelta(minutes=2)
    dist.init_process_group("allfold", store=store, rank=rank, world_size=ranks, timeout=timeout)
    gloo = dist.new_group(backend="gloo", timeout=timeout)
    assert isinstance(gloo, dist.ProcessGroup)
    say(f"torch {torch.__version__}; {describe()}")
    say(f"{'float32':12}{'size':>8}{'gloo, us':>12}{'allfold, us':>14}{'speed-up':>11}")
    ratios = []
    for name in "all_reduce", "all_gather", "broadcast":
        for label, size in SIZES.items():
            theirs, ours = compare(name, size, {"gloo": gloo, "allfold": None})
            ratios.append(theirs / ours)
            say(f"{name:12}{label:>8}{theirs * 1e6:12.1f}{ours * 1e6:14.1f}{ratios[-1]:10.1f}x")
    say(f"all results are right; {statistics.geometric_mean(ratios):.1f}x in the geometric mean")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m allfold", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="how many processes (default: 2)")
    ranks = parser.parse_args().ranks
    if ranks < 2:
        parser.error("--ranks must be at least 2")
    os.environ["ALLFOLD_REPLACE_GLOO"] = "0"  # The ranks need the real gloo backend.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        try:
            spawn(run_rank, (ranks, folder), ranks)  # type: ignore[no-untyped-call]
        except ProcessRaisedException as error:
            sys.exit(f"allfold: {str(error).strip().splitlines()[-1]}")
        except ProcessExitedException as error:
            sys.exit(f"allfold: {error}")
