"""Fine-tunes a language model once for each way to compress its gradients, and plots the losses.

    ALLFOLD_SHM=0 torchrun --nproc-per-node 2 python/examples/compressed_training.py -o loss.png

Only what leaves a host is compressed, so on one machine, turn shared memory off as above. It needs
transformers and matplotlib. The default text is the language reference that comes with Python.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import allfold

LENGTH = 64  # Tokens in a sample.
BATCH = 2  # Samples on each rank in a step.
HELD_OUT = 16  # Samples.
EVALUATIONS = 10

Losses = dict[int, float]  # On the held-out samples, by step.

HOOKS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "uncompressed": lambda: (None, default_hooks.allreduce_hook),
    "allfold int8": lambda: (allfold.CompressionState("int8"), allfold.compression_hook),
    "torch bf16": lambda: (None, default_hooks.bf16_compress_hook),
    "torch PowerSGD, rank 4": lambda: (
        powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2),
        powerSGD_hook.powerSGD_hook,
    ),
}


def samples_of(text: str, model_name: str) -> torch.Tensor:
    tokens = torch.tensor(AutoTokenizer.from_pretrained(model_name)(text, verbose=False).input_ids)
    samples = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    if len(samples) <= HELD_OUT:
        sys.exit(f"the text has {len(tokens)} tokens; it needs {(HELD_OUT + 1) * LENGTH}")
    return samples[torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))]


def evaluate(model: torch.nn.Module, held_out: torch.Tensor) -> float:
    with torch.no_grad():
        own = held_out[dist.get_rank() :: dist.get_world_size()].unsqueeze(1)
        total = sum((model(sample, labels=sample).loss for sample in own), torch.zeros(()))
    dist.all_reduce(total)
    return float(total) / len(held_out)


def train(model_name: str, samples: torch.Tensor, steps: int, hook: str) -> Losses:
    """The model stays in evaluation mode: without dropout, only the hook tells the runs apart."""
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    ddp = DistributedDataParallel(model)
    ddp.register_comm_hook(*HOOKS[hook]())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    held_out, rest = samples[:HELD_OUT], samples[HELD_OUT:]
    losses = {0: evaluate(model, held_out)}
    for step in range(1, steps + 1):
        first = (step * dist.get_world_size() + dist.get_rank()) * BATCH
        batch = rest[torch.arange(first, first + BATCH) % len(rest)]
        optimizer.zero_grad(set_to_none=False)
        ddp(batch, labels=batch).loss.backward()
        optimizer.step()
        if step % max(steps // EVALUATIONS, 1) == 0 or step == steps:
            losses[step] = evaluate(model, held_out)
    return losses


def plot(runs: dict[str, Losses], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle(title)
    losses, gaps = figure.subplots(1, 2)
    styles = [("#000000", "-"), ("#0072B2", "o"), ("#D55E00", "x"), ("#009E73", "s--")]
    for (name, run), (colour, style) in zip(runs.items(), styles, strict=True):
        losses.plot(list(run), list(run.values()), style, color=colour, label=name)
        if name != "uncompressed":
            gap = [abs(loss - runs["uncompressed"][step]) for step, loss in run.items()]
            gaps.semilogy(list(run)[1:], gap[1:], style[0] + "-", color=colour)
    losses.set(xlabel="step", ylabel="loss on held-out text")
    gaps.set(xlabel="step", ylabel="distance from the uncompressed loss")
    losses.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a hub's name, or a folder"
    )
    parser.add_argument("--text", type=Path, help="a file in UTF-8")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("-o", "--output", type=Path, default=Path("loss.png"))
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_text("utf-8-sig") if arguments.text else None
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text} as UTF-8: {error}")
    if arguments.steps < 1 or not arguments.output.parent.is_dir():
        parser.error("--steps must be at least 1, and the folder of --output must exist")

    dist.init_process_group("allfold")
    samples = samples_of("\n".join(topics.values()) if text is None else text, arguments.model)
    runs = {}
    for hook in HOOKS:
        runs[hook] = run = train(arguments.model, samples, arguments.steps, hook)
        gap = max(abs(loss - runs["uncompressed"][step]) for step, loss in run.items())
        if dist.get_rank() == 0:
            print(f"{hook:24} loss {run[0]:.4f} to {run[arguments.steps]:.4f}, {gap:.4f} apart")
    if dist.get_rank() == 0:
        plot(runs, f"{arguments.model} on {dist.get_world_size()} ranks", arguments.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
