"""Times a DistributedDataParallel step of a pretrained transformer, with and without packing.

scripts/run-ranks --rate 1gbit 1+1 python python/bench/ddp_transformer.py [--model NAME]

The model must have been downloaded before, since those hosts reach no other.
"""

import argparse
import os
import sys
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from race import join_job, median_seconds, report
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector
from transformers import AutoModel, AutoTokenizer

import allfold

ROUNDS = 9
BATCH = (8, 64)


def make_step(model: torch.nn.Module, batches: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    remaining = iter(batches)

    def step() -> None:
        optimizer.zero_grad()
        output = model(next(remaining))
        (output.last_hidden_state.square().mean() + output.pooler_output.mean()).backward()
        optimizer.step()

    return step


def batches_of_text(model: str, count: int, batch: tuple[int, int]) -> torch.Tensor:
    """This rank's. The text is real, since only its words' rows of the embedding get a gradient."""
    tokenizer: Any = AutoTokenizer.from_pretrained(model, local_files_only=True)
    tokens = torch.tensor(tokenizer(" ".join(topics.values()), verbose=False).input_ids)
    shape = (dist.get_world_size(), count, *batch)
    return tokens[: torch.Size(shape).numel()].view(shape)[dist.get_rank()]


def start_job(description: str | None) -> str:
    """Joins the job with one thread, and returns the name of the model to time."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    name: str = parser.parse_args().model
    torch.set_num_threads(1)
    join_job()
    return name


def main() -> None:
    name = start_job(__doc__)
    groups = {"gloo": dist.new_group(backend="gloo"), "allfold": dist.group.WORLD}
    os.environ["ALLFOLD_COMPRESS"] = "none"  # Read when a group is created.
    groups["allfold, unpacked"] = dist.new_group()

    batches = batches_of_text(name, ROUNDS + 1, BATCH)

    def load() -> Any:
        return AutoModel.from_pretrained(name, local_files_only=True)  # With dropout off.

    models: dict[str, torch.nn.Module] = {
        label: DistributedDataParallel(load(), process_group=group)
        for label, group in groups.items()
    }
    models["no DDP"] = load()
    seconds = median_seconds({k: make_step(m, batches) for k, m in models.items()}, ROUNDS)

    weights = {label: parameters_to_vector(model.parameters()) for label, model in models.items()}
    if not weights["allfold"].equal(weights["allfold, unpacked"]):
        sys.exit("packing has changed the weights")
    if not weights["allfold"].allclose(weights["gloo"], atol=1e-5):
        sys.exit("the weights are unlike the gloo backend's")
    report(allfold.describe())
    for label, time in seconds.items():
        report(f"{label:20}{time * 1e3:7.0f} ms{seconds['gloo'] / time:6.2f}x")
    report("the weights are the same with and without packing")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
