"""Generates text with a model that is split among the ranks. The logits, and so the text, are the
same on any number of ranks up to the number of shards.

    pip install transformers
    torchrun --nproc-per-node 1 python/examples/tensor_parallel.py [--model NAME_OR_FOLDER]
    torchrun --nproc-per-node 3 python/examples/tensor_parallel.py
"""

import argparse
import hashlib
import time
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import allfold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Why is the sky blue? Explain it at length.")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
    options = parser.parse_args()

    dist.init_process_group("allfold")
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    allfold.tensor_parallel(model, options.shards)

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": options.prompt}],
        add_generation_prompt=True,
        return_tensors="pt",
    )
    start = time.perf_counter()
    answer = model.generate(
        **prompt,
        do_sample=False,
        min_new_tokens=options.tokens,
        max_new_tokens=options.tokens,
        output_logits=True,
        return_dict_in_generate=True,
    )
    seconds = time.perf_counter() - start
    if dist.get_rank() == 0:
        print(tokenizer.decode(answer.sequences[0, -options.tokens :], skip_special_tokens=True))
        digest = hashlib.sha256(torch.cat(answer.logits).numpy().tobytes()).hexdigest()
        print(f"the logits of {options.tokens} tokens have the digest {digest[:16]}")
        print(f"{options.tokens / seconds:.1f} tokens per second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
