"""Generates text with a Llama-style model whose layers are split among the ranks, and compares the
tokens per second on allfold's operators with those on the gloo backend.

    pip install transformers
    torchrun --nproc-per-node 2 python/examples/tensor_parallel.py [--model NAME_OR_FOLDER]

Each rank keeps some of a layer's attention heads and some of its MLP's units. Their outputs are
partial sums, so a token takes two small allreduces for each layer.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import allfold  # noqa: F401 (registers the backend and the operators)


@dataclass
class Communication:
    """With no group, it uses the operators on the default one."""

    group: dist.ProcessGroup | None = None

    def sum_(self, tensor: torch.Tensor) -> None:
        if self.group is None:
            torch.ops.allfold.all_reduce_(tensor)
        else:
            dist.all_reduce(tensor, group=self.group)

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.group is None:
            whole: torch.Tensor = torch.ops.allfold.all_gather(tensor, dist.get_world_size())
            return whole
        parts = [torch.empty_like(tensor) for _ in range(self.group.size())]
        dist.all_gather(parts, tensor, self.group)
        return torch.cat(parts)


def own_share(count: int, unit: int = 1) -> slice:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    return slice(count * rank // ranks * unit, count * (rank + 1) // ranks * unit)


def keep_outputs(linear: nn.Linear, share: slice) -> None:
    linear.weight = nn.Parameter(linear.weight[share].clone())


def keep_inputs(linear: nn.Linear, share: slice, communication: Communication) -> None:
    linear.weight = nn.Parameter(linear.weight[:, share].clone())
    linear.register_forward_hook(lambda _module, _inputs, output: communication.sum_(output))


def shard(model: Any, communication: Communication) -> None:
    config, ranks = model.config, dist.get_world_size()
    if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
        sys.exit("this example splits only Llama-style models without biases")
    groups = config.num_key_value_heads  # Query heads stay with the keys that they read.
    if groups < ranks:
        sys.exit(f"the model has {groups} key and value heads, too few for {ranks} ranks")
    for layer in model.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        queries = own_share(groups, attention.head_dim * attention.num_key_value_groups)
        keep_outputs(attention.q_proj, queries)
        keep_outputs(attention.k_proj, own_share(groups, attention.head_dim))
        keep_outputs(attention.v_proj, own_share(groups, attention.head_dim))
        keep_inputs(attention.o_proj, queries, communication)
        units = own_share(config.intermediate_size)
        keep_outputs(mlp.gate_proj, units)
        keep_outputs(mlp.up_proj, units)
        keep_inputs(mlp.down_proj, units, communication)
    if config.vocab_size % ranks == 0:
        keep_outputs(model.lm_head, own_share(config.vocab_size))
        model.lm_head.register_forward_hook(
            lambda _module, _inputs, logits: communication.gather(logits.mT[0]).mT[None]
        )


@torch.inference_mode()
def generate(model: Any, prompt: torch.Tensor, count: int) -> tuple[list[int], list[float]]:
    """Greedily. Returns the tokens, and the seconds that each took after the first."""
    tokens: list[int] = []
    seconds, cache = [], None
    for _ in range(count):
        start = time.perf_counter()
        step = model(prompt, past_key_values=cache, use_cache=True, logits_to_keep=1)
        prompt, cache = step.logits.argmax(-1), step.past_key_values
        tokens.append(int(prompt))
        seconds.append(time.perf_counter() - start)
    return tokens, seconds[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=48)
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("--tokens must be at least 2")

    dist.init_process_group("allfold")
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": options.prompt}], add_generation_prompt=True, tokenize=False
    )
    prompt = tokenizer(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    communication = Communication()
    shard(model, communication)

    gloo = dist.new_group(backend="gloo")
    assert isinstance(gloo, dist.ProcessGroup)
    groups = {"gloo": gloo, "allfold": None}
    answers: dict[str, list[int]] = {}
    times: dict[str, list[float]] = {name: [] for name in groups}
    for _ in range(3):  # In turns, so that both meet the same disturbances.
        for name, group in groups.items():
            communication.group = group
            answers[name], seconds = generate(model, prompt, options.tokens)
            times[name] += seconds
    if dist.get_rank() == 0:
        print(tokenizer.decode(answers["allfold"], skip_special_tokens=True))
        for name, seconds in times.items():
            print(f"{name:8}{1 / statistics.median(seconds):6.1f} tokens per second")
        print(
            "the tokens are", "the same" if answers["gloo"] == answers["allfold"] else "different"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
