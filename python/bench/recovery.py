"""Times the way from a rank's death to the survivors' next good all_reduce, on one host.

python python/bench/recovery.py [RANKS]
"""

import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

import torch
import torch.distributed as dist

import allfold

TRIALS = 15


def survive(rank: int, ranks: int, folder: str, ready: Barrier, ends: "SimpleQueue[float]") -> None:
    dist.init_process_group("allfold", f"file://{folder}/store", rank=rank, world_size=ranks)
    tensor = torch.ones(1 << 16)
    ready.wait()
    try:
        while True:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
    except allfold.Error as error:
        assert error.rank is not None
        dist.shrink_group([error.rank], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    dist.all_reduce(tensor.fill_(1))
    end = time.monotonic()
    assert tensor.eq(ranks - 1).all()
    ends.put(end)
    dist.destroy_process_group()


def seconds_to_recover(ranks: int, victim: int) -> float:
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(ranks + 1)
    ends = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=survive, args=(rank, ranks, folder, ready, ends))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        ready.wait()
        time.sleep(0.1 + 0.1 * random.random())  # At any phase of the ranks' checks.
        start = time.monotonic()
        processes[victim].kill()
        for process in processes:
            process.join()
    if sum(process.exitcode != 0 for process in processes) > 1:
        sys.exit("a survivor failed")
    return max(float(ends.get()) for _ in range(ranks - 1)) - start


if __name__ == "__main__":
    ranks = int(sys.argv[1]) if sys.argv[1:] else 4
    times = [seconds_to_recover(ranks, trial % ranks) for trial in range(TRIALS)]
    print(f"{ranks} ranks: median {statistics.median(times):.3f} s, longest {max(times):.3f} s")
