"""Times a round trip of dist.send and dist.recv between two ranks.

torchrun --nproc-per-node 2 python/bench/send_recv.py
scripts/run-ranks 1+1 python python/bench/send_recv.py
"""

import statistics
import sys
from functools import partial

import torch
import torch.distributed as dist
from race import calls_for, join_job, median_seconds, report

import allfold


def round_trips(tensor: torch.Tensor, group: dist.ProcessGroup | None, trips: int) -> None:
    """Each rank sends back the tensor that it has received into."""
    rank = dist.get_rank()
    for _ in range(trips):
        if rank == 0:
            dist.send(tensor, 1, group)
        dist.recv(tensor, 1 - rank, group)
        if rank == 1:
            dist.send(tensor, 0, group)


if __name__ == "__main__":
    torch.set_num_threads(1)
    join_job()
    gloos = dist.new_group(backend="gloo")
    assert isinstance(gloos, dist.ProcessGroup)
    groups = {"gloo": gloos, "allfold": None}
    report(f"{allfold.describe()}\n     bytes  gloo (us)  allfold (us)  speed-up")
    ratios = []
    for size in (64 * 4**power for power in range(10)):
        expected = torch.arange(1, 1 + size // 4, dtype=torch.int32)
        tensors = {name: expected * (dist.get_rank() == 0) for name in groups}
        trips = 2 * calls_for(size)
        seconds = median_seconds(
            {name: partial(round_trips, tensors[name], groups[name], trips) for name in groups}, 15
        )
        if not all(tensor.equal(expected) for tensor in tensors.values()):
            sys.exit("a message is wrong")
        gloo, ours = (seconds[name] / trips * 1e6 for name in groups)
        ratios.append(gloo / ours)
        report(f"{size:10}{gloo:11.1f}{ours:14.1f}{ratios[-1]:10.2f}")
    report(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
    dist.destroy_process_group()
