"""Times a DistributedDataParallel step that is bound by the link, with 100 MB of gradients.

scripts/run-ranks --rate 1gbit 2+2 python python/bench/ddp_link.py
"""

import sys
from typing import Any

import torch
import torch.distributed as dist
from ddp_step import make_model, make_step
from race import join_job, median_seconds, report
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

import allfold


def with_ddp(group: Any, state: Any = None, hook: Any = None) -> DistributedDataParallel:
    model = DistributedDataParallel(make_model(), process_group=group)
    if hook is not None:
        model.register_comm_hook(state, hook)
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)
    join_job()
    gloo = dist.new_group(backend="gloo")
    models = {
        "gloo": with_ddp(gloo),
        "gloo, torch's bf16 hook": with_ddp(gloo, gloo, default_hooks.bf16_compress_hook),
        "allfold": with_ddp(None),
    }
    for name in "bfloat16", "int8":
        state = allfold.CompressionState(name)
        models[f"allfold, {name} hook"] = with_ddp(None, state, allfold.compression_hook)
    steps = {name: make_step(model) for name, model in models.items()}
    seconds = median_seconds(steps | {"no DDP": make_step(make_model())}, rounds=7)

    start = parameters_to_vector(make_model().parameters())
    changes = {name: parameters_to_vector(m.parameters()) - start for name, m in models.items()}
    errors = {name: torch.dist(own, changes["gloo"]) / own.norm() for name, own in changes.items()}
    if not all(error < 0.05 for error in errors.values()):
        sys.exit(f"the weights moved unlike the gloo backend's: {errors}")
    report(allfold.describe())
    for name, time in seconds.items():
        error = f"{errors[name]:8.2%} from gloo's change of weights" if name in errors else ""
        report(f"{name:24}{time * 1e3:7.0f} ms{seconds['gloo'] / time:6.2f}x{error}")
    dist.destroy_process_group()
