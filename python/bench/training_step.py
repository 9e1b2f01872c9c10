"""Times a DDP step and an FSDP2 step of a pretrained transformer on one host.

torchrun --nproc-per-node 2 python/bench/training_step.py [--model NAME]

The collectives of torch's fake backend do nothing, so what a step takes beyond that backend's time
is the cost of communicating. The model must have been downloaded before.
"""

import sys
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # Registers the backend.
from ddp_transformer import ROUNDS, batches_of_text, make_step, start_job
from race import median_seconds, report
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModel

import allfold

BATCH = (2, 32)  # A small batch, so that communicating is a large part of the step.
CALLS = 3


def with_ddp(model: Any, group: Any) -> Any:
    wrapped = DistributedDataParallel(model, process_group=group)
    if dist.get_backend(group) == "fake":  # Its futures have no tensor, which DDP needs.
        wrapped.register_comm_hook(None, noop_hook)
    return wrapped


def with_fsdp(model: Any, group: Any) -> Any:
    mesh = DeviceMesh.from_group(group, "cpu")
    for module in *model.encoder.layer, model:
        fully_shard(module, mesh=mesh)
    return model


def own_weights(model: torch.nn.Module) -> torch.Tensor:
    parts = [getattr(weight, "_local_tensor", weight) for weight in model.parameters()]
    return torch.cat([part.detach().flatten() for part in parts])


def main() -> None:
    name = start_job(__doc__)
    groups = {backend: dist.new_group(backend=backend) for backend in ("gloo", "allfold", "fake")}
    batches = batches_of_text(name, CALLS * (ROUNDS + 1), BATCH)
    report(allfold.describe())
    for title, wrap in ("DDP", with_ddp), ("FSDP2", with_fsdp):
        models = {
            backend: wrap(AutoModel.from_pretrained(name, local_files_only=True), group)
            for backend, group in groups.items()
        }
        steps = {backend: make_step(model, batches) for backend, model in models.items()}
        seconds = median_seconds(steps, ROUNDS, CALLS)
        if not own_weights(models["allfold"]).allclose(own_weights(models["gloo"]), atol=1e-5):
            sys.exit("the weights are unlike the gloo backend's")
        removed = (seconds["gloo"] - seconds["allfold"]) / (seconds["gloo"] - seconds["fake"])
        times = ", ".join(f"{backend} {time * 1e3:.0f} ms" for backend, time in seconds.items())
        report(f"{title}: {times}; {removed:.0%} of gloo's cost is removed")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
