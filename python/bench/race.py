"""Times several ways to do one thing, in turns, so that all meet the same disturbances."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

import torch
import torch.distributed as dist

import allfold  # noqa: F401 (registers the backend)

SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 32 << 20]


def calls_for(size: int) -> int:
    """In a round, for calls on so many bytes."""
    return min(max((16 << 20) // size, 2), 30)


def join_job() -> None:
    """Under torchrun, or under scripts/run-ranks."""
    if "STORE" not in os.environ:
        dist.init_process_group("allfold")
        return
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["INTERFACE"]
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = f"file://{os.environ['STORE']}/store"
    dist.init_process_group("allfold", store, rank=rank, world_size=size)


def make_groups() -> dict[str, dist.ProcessGroup]:
    """The gloo backend, allfold, and allfold with its shared memory off."""
    join_job()
    groups = {}
    for name, backend, shared_memory in [
        ("gloo", "gloo", "off"),
        ("allfold", "allfold", "on"),
        ("network", "allfold", "off"),
    ]:
        os.environ["ALLFOLD_SHM"] = shared_memory  # Read when a group is created.
        group = dist.new_group(backend=backend)
        assert isinstance(group, dist.ProcessGroup)
        groups[name] = group
    return groups


def spread_over_cores() -> None:
    """Ranks that woke each other through sockets may share a core, until both are busy a while."""
    end = time.perf_counter() + 0.02
    while time.perf_counter() < end:
        pass


def median_seconds(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    calls: int = 1,
    before: Callable[[str], object] = lambda name: None,
    after: Callable[[str], object] = lambda name: None,
) -> dict[str, float]:
    """The median, over all calls, of the slowest rank's time, without `before` and `after`."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, contender in contenders.items():
            spread_over_cores()
            for _ in range(calls):
                before(name)
                dist.barrier()
                start = time.perf_counter()
                contender()
                times[name].append(time.perf_counter() - start)
                dist.barrier()  # A rank that is done must not take a core from one that is not.
                after(name)
    medians = {}
    for name, seconds in times.items():
        slowest = torch.tensor(seconds[calls:], dtype=torch.float64)  # The first round warms up.
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        medians[name] = statistics.median(slowest.tolist())
    return medians


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)
