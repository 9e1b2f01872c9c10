"""Fails each of rank 1's allocations in a call, in turn. It runs with failing_new.cc preloaded.

Usage: allocation_trials.py FOLDER CALL...
"""

import ctypes
import itertools
import multiprocessing
import sys
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from allocation_calls import CALLS, SIZE, Call, all_reduce, refused

import allfold

LIBRARY = ctypes.CDLL(None)
LIBRARY.failAfter.argtypes = [ctypes.c_long, ctypes.c_bool]
LIBRARY.stopFailing.restype = ctypes.c_bool


def codes(function: Call) -> list[str]:
    usual = "system" if dist.get_rank() == 1 else "remote"
    return [usual, "invalid_argument"] if function is refused else [usual]


def succeeds(function: Call, value: float, **how: Any) -> bool:
    """The call must raise, without waiting for the timeout, or else give the right result."""
    try:
        handle, output, right = function(value, **how)
        if handle is not None:
            handle.wait()
    except (RuntimeError, MemoryError) as error:
        assert "timed out" not in str(error).lower(), error
        # Gloo and futures have errors of their own, and building ours may fail too.
        if isinstance(error, allfold.Error):
            assert error.code in codes(function), f"{error.code}: {error}"
        return False
    assert output.eq(right).all(), f"{output} in the call with {value}"
    return True


def trial(function: Call, successes: int, for_good: bool, async_op: bool) -> bool:
    """Whether there was such an allocation."""
    group = dist.new_group(timeout=timedelta(seconds=20))
    dist.barrier()
    if dist.get_rank() == 1:
        LIBRARY.failAfter(successes, for_good)
    first = succeeds(function, 1.0, group=group, async_op=async_op)
    failed = torch.tensor(LIBRARY.stopFailing())
    succeeds(function, 100.0, group=group, async_op=async_op)
    last = succeeds(all_reduce, 10_000.0, group=group)  # It shows a lag in calls without data.
    dist.broadcast(failed, 1)
    if not failed:
        assert (first, last) == (function is not refused, True)
    dist.destroy_process_group(group)
    return bool(failed)


def run_rank(rank: int, folder: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    store = dist.FileStore(str(folder / "store"), SIZE)
    timeout = timedelta(seconds=30)
    dist.init_process_group("allfold", store=store, rank=rank, world_size=SIZE, timeout=timeout)
    for name, for_good, async_op in itertools.product(names, [False, True], [False, True]):
        for successes in itertools.count():
            print(f"rank {rank}: {name}, {successes=}, {for_good=}, {async_op=}", flush=True)
            if not trial(CALLS[name], successes, for_good, async_op):
                break
        assert successes > 0, "nothing failed: is failing_new.so preloaded?"


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    arguments = Path(sys.argv[1]), sys.argv[2:]
    ranks = [fork.Process(target=run_rank, args=(rank, *arguments)) for rank in range(SIZE)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
