"""Times an allreduce of 16 MiB on all of a host's links, and on its first alone.

scripts/run-ranks --links 2 --rate 1gbit 1+1 python python/bench/links.py
"""

import os
import sys
from functools import partial

import torch
import torch.distributed as dist
from race import join_job, median_seconds, report

if __name__ == "__main__":
    torch.set_num_threads(1)
    os.environ["ALLFOLD_COMPRESS"] = "none"  # Packed, these few values would not fill one link.
    join_job()
    interfaces = os.environ["GLOO_SOCKET_IFNAME"]
    groups = {}
    for names in interfaces.split(",")[0], interfaces:
        os.environ["GLOO_SOCKET_IFNAME"] = names  # Read when a group is created.
        groups[names] = dist.new_group()
    source = (torch.arange(4 << 20) % 7 + 1).float()
    tensor = source.clone()

    def check(name: str) -> None:
        if not tensor.equal(source * dist.get_world_size()):
            sys.exit(f"a sum on {name} is wrong")

    calls = {name: partial(dist.all_reduce, tensor, group=group) for name, group in groups.items()}
    seconds = median_seconds(calls, 9, before=lambda _: tensor.copy_(source), after=check)
    for name, time in seconds.items():
        report(f"{name:20}{time * 1e3:8.1f} ms{max(seconds.values()) / time:6.2f}x")
    dist.destroy_process_group()
