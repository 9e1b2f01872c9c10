"""Times torch.ops.allfold.all_reduce_ on bfloat16, and checks every result.

torchrun --nproc-per-node 2 python/bench/operators.py [--deepspeed MODULE | --vllm MODULE]

MODULE is the file of DeepSpeed's compiled shared-memory extension, or vLLM's _C for CPUs. It is
then the peer, in the place of dist.all_reduce.
"""

import argparse
import importlib.util
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from race import calls_for, median_seconds, report

import allfold

SIZES = [
    1 << 10,
    4 << 10,
    16 << 10,
    64 << 10,
    256 << 10,
    1 << 20,
    4 << 20,
    8 << 20,
    16 << 20,
    32 << 20,
]

AllReduce = Callable[[torch.Tensor], object]


def load_deepspeed(path: Path) -> AllReduce:
    specification = importlib.util.spec_from_file_location(path.name.split(".")[0], path)
    if specification is None or specification.loader is None:
        sys.exit(f"{path} is not a Python extension")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    os.environ["LOCAL_SIZE"] = str(dist.get_world_size())
    module.initialize(dist.get_world_size(), dist.get_rank())
    all_reduce: AllReduce = torch.ops.deepspeed.inference_all_reduce_
    return all_reduce


def load_vllm(path: Path) -> AllReduce:
    torch.ops.load_library(path)  # type: ignore[no-untyped-call]
    name, threads = f"allfold-bench-{os.getppid()}", torch.get_num_threads()
    handle = torch.ops._C.init_shm_manager(name, dist.get_world_size(), dist.get_rank(), threads)
    dist.barrier()
    torch.ops._C.join_shm_manager(handle, name)
    dist.barrier()
    return partial(torch.ops._C.shm_allreduce, handle)


def speed_up(peer: AllReduce, size: int) -> float:
    ranks = dist.get_world_size()
    pattern = torch.arange(size // 2) % 7 + 1  # Small integers, so that any order gives one sum.
    source = (pattern + dist.get_rank() % 2).bfloat16()
    expected = (pattern * ranks + ranks // 2).bfloat16()
    tensor = torch.empty_like(source)

    def check(name: str) -> None:
        if not tensor.equal(expected):
            sys.exit(f"{name} gave a wrong sum")

    seconds = median_seconds(
        {"peer": partial(peer, tensor), "ours": partial(torch.ops.allfold.all_reduce_, tensor)},
        rounds=15,
        calls=calls_for(size),
        before=lambda _: tensor.copy_(source),
        after=check,
    )
    ratio = seconds["peer"] / seconds["ours"]
    report(f"{size:10}{seconds['peer'] * 1e6:10.1f}{seconds['ours'] * 1e6:10.1f}{ratio:7.2f}x")
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--deepspeed", type=Path, metavar="MODULE")
    peers.add_argument("--vllm", type=Path, metavar="MODULE")
    options = parser.parse_args()
    dist.init_process_group("allfold")
    label, peer = (
        ("DeepSpeed", load_deepspeed(options.deepspeed))
        if options.deepspeed
        else ("vLLM", load_vllm(options.vllm))
        if options.vllm
        else ("dist", dist.all_reduce)
    )
    report(f"torch {torch.__version__}; {allfold.describe()}; microseconds")
    report(f"{'bytes':>10}{label:>10}{'operator':>10}")
    with torch.inference_mode():
        ratios = [speed_up(peer, size) for size in SIZES]
    report(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    dist.destroy_process_group()
