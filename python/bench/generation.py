"""Times generation with allfold.tensor_parallel, against a plain split of a Llama-style model.

torchrun --nproc-per-node 2 python/bench/generation.py [--model NAME] [--dtype float32]

The plain split gives each rank one equal part of each layer, so its logits depend on the number of
ranks. It runs on allfold's operators, and on the gloo backend.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from race import join_job, median_seconds, report
from torch import nn
from transformers import AutoModelForCausalLM

import allfold


def own_share(count: int, unit: int = 1) -> slice:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    return slice(count * rank // ranks * unit, count * (rank + 1) // ranks * unit)


def split_plainly(model: Any, group: dist.ProcessGroup) -> None:
    """On a group of another backend, the operators call that backend."""
    name, ranks, config = group.group_name, group.size(), model.config
    operators = torch.ops.allfold

    def keep_outputs(linear: nn.Linear, share: slice) -> None:
        linear.weight = nn.Parameter(linear.weight[share].clone())

    def keep_inputs(linear: nn.Linear, share: slice) -> None:
        linear.weight = nn.Parameter(linear.weight[:, share].clone())
        linear.register_forward_hook(lambda _, _in, out: operators.all_reduce_(out, "sum", name))

    for layer in model.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        heads, width = config.num_key_value_heads, attention.head_dim
        queries = own_share(heads, width * attention.num_key_value_groups)
        keep_outputs(attention.q_proj, queries)
        keep_outputs(attention.k_proj, own_share(heads, width))
        keep_outputs(attention.v_proj, own_share(heads, width))
        keep_inputs(attention.o_proj, queries)
        keep_outputs(mlp.gate_proj, own_share(config.intermediate_size))
        keep_outputs(mlp.up_proj, own_share(config.intermediate_size))
        keep_inputs(mlp.down_proj, own_share(config.intermediate_size))
    if config.vocab_size % ranks == 0:
        keep_outputs(model.lm_head, own_share(config.vocab_size))
        model.lm_head.register_forward_hook(
            lambda _, _in, logits: operators.all_gather(logits.mT[0], ranks, name).mT[None]
        )


class Generation:
    """Each call takes one more token. All models get the same ones, so they can be compared."""

    def __init__(self, model: Any):
        self.model, self.cache, self.position = model, None, 0
        self.logits = torch.empty(0)

    def __call__(self) -> None:
        self.position += 1
        step = self.model(torch.tensor([[self.position * 37 % 1000]]), past_key_values=self.cache)
        self.cache, self.logits = step.past_key_values, step.logits.float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--shards", type=int, nargs="+", default=[2, 3])
    options = parser.parse_args()
    join_job()

    def generation(split: Callable[[Any, Any], None], how: object) -> Generation:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
        split(model, how)
        return Generation(model)

    contenders = {
        "plain": generation(split_plainly, dist.group.WORLD),
        "plain, on gloo": generation(split_plainly, dist.new_group(backend="gloo")),
        **{f"{n} shards": generation(allfold.tensor_parallel, n) for n in options.shards},
    }
    with torch.inference_mode():
        seconds = median_seconds(contenders, rounds=40, calls=4)
    expected = contenders["plain"].logits
    for name, time in seconds.items():
        if (contenders[name].logits - expected).norm() > 0.1 * expected.norm():
            sys.exit(f"{name} has other logits")
        report(f"{name:16}{1 / time:7.1f} tokens per second{seconds['plain'] / time:7.2f}x")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
