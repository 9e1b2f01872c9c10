"""Times ShardSum beside plain accumulation and dist.all_reduce, on float32.

torchrun --nproc-per-node 2 python/bench/shards.py
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
from race import report

import allfold


def seconds_for(total: allfold.ShardSum, source: torch.Tensor, plain: bool) -> float:
    """Each shard is a new tensor, as a gradient is. Making it is not timed."""
    seconds = 0.0
    result = None
    for _ in total.mine:
        shards = [source.clone()]
        dist.barrier()
        start = time.perf_counter()
        if not plain:
            total.add(shards.pop())
        else:
            result = shards.pop() if result is None else result.add_(shards.pop())
        seconds += time.perf_counter() - start
    dist.barrier()
    start = time.perf_counter()
    if result is None:
        result = total.all_reduce()
    else:
        dist.all_reduce(result)
    slowest = torch.tensor(seconds + time.perf_counter() - start)
    if not result.equal(source * len(total.mine) * dist.get_world_size()):
        sys.exit("a sum is wrong")
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()


if __name__ == "__main__":
    dist.init_process_group("allfold")
    report("shards     bytes  plain (us)  ShardSum's time as a multiple")
    for per_rank in 1, 8:
        for size in 16 << 10, 256 << 10, 4 << 20, 32 << 20:
            source = (torch.arange(size // 4) % 7 + 1).float()
            shards = per_rank * dist.get_world_size()
            total = allfold.ShardSum(source, shards)
            turns = [[seconds_for(total, source, way) for way in (True, False)] for _ in range(15)]
            plain, ours = map(statistics.median, zip(*turns, strict=True))
            report(f"{shards:6}{size:10}{plain * 1e6:12.1f}{ours / plain:10.2f}")
    dist.destroy_process_group()
