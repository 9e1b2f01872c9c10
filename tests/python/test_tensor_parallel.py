"""allfold.tensor_parallel: the same logits on any number of ranks."""

import copy
import os
import subprocess
from pathlib import Path

import pytest
import torch
from processes import run_ranks, torchrun

import allfold

ROOT = Path(__file__).parents[2]
SHARDS = 5

# Widths that no vector divides, heads that the shards do not divide, and each style of a plan.
SIZES = {"hidden_size": 168, "intermediate_size": 710, "vocab_size": 101, "num_hidden_layers": 2}
GROUPED = {"num_attention_heads": 14, "num_key_value_heads": 7, "pad_token_id": 0}
ARCHITECTURES = {
    "llama": {**GROUPED, "tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "qwen3": {**GROUPED, "head_dim": 16},
    "gemma2": {**GROUPED, "head_dim": 16, "attn_implementation": "eager", "sliding_window": 8},
    "gpt_neox": {"num_attention_heads": 7},
    "phi3": GROUPED,
}


def make(architecture, dtype=torch.float32, **changes):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    settings = {**SIZES, **ARCHITECTURES.get(architecture, {}), **changes}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, bos_token_id=1, eos_token_id=2, **settings), dtype=dtype
    )
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.02)
    return model.eval()


@torch.no_grad()
def logits_of(model):
    """Of a padded batch, and then of single tokens from the cache."""
    tokens = torch.arange(2 * 67).view(2, 67) * 7 % SIZES["vocab_size"]
    mask = torch.ones_like(tokens)
    mask[1, :5] = 0
    steps = [model(tokens[:, :64], attention_mask=mask[:, :64])]
    for end in 65, 66, 67:
        cache = steps[-1].past_key_values
        steps.append(
            model(tokens[:, end - 1 : end], attention_mask=mask[:, :end], past_key_values=cache)
        )
    alone = model(tokens[:1, :1])
    return torch.cat([step.logits[:, -40:].flatten() for step in [*steps, alone]])


def bytes_in(model):
    return sum({p.data_ptr(): p.untyped_storage().nbytes() for p in model.parameters()}.values())


def split_each_architecture(job, results):
    job.connect(name=f"store of {job.size}")
    del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(2 if job.size == 1 else 1)  # As under torchrun.
    for architecture in ARCHITECTURES:
        for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 3e-2):
            model = make(architecture, dtype)
            expected, whole = logits_of(model), bytes_in(model)
            allfold.tensor_parallel(model, SHARDS)
            assert torch.get_num_threads() == 1
            logits = logits_of(model)
            torch.testing.assert_close(logits, expected, atol=tolerance, rtol=tolerance)
            most_shards = -(-SHARDS // job.size)
            assert bytes_in(model) <= whole * (most_shards / SHARDS + 0.12)
            torch.save(logits, results / f"{architecture}.{dtype}.{job.size}.{job.rank}")


@pytest.mark.parametrize("sizes", [(1, 2, 3), pytest.param((1, 4, 5), marks=pytest.mark.full)])
def test_the_logits_have_the_same_bits_on_any_number_of_ranks(tmp_path, sizes):
    for size in sizes:
        statuses = run_ranks(split_each_architecture, size, tmp_path, lambda _: {}, tmp_path)
        assert statuses == [0] * size
    for architecture in ARCHITECTURES:
        for dtype in torch.float32, torch.bfloat16:
            files = list(tmp_path.glob(f"{architecture}.{dtype}.*"))
            bits = {torch.load(file).view(torch.uint8).numpy().tobytes() for file in files}
            assert (len(files), len(bits)) == (sum(sizes), 1), (architecture, dtype)


def refusals(job):
    job.connect()
    unknown = make("llama")
    unknown.tp_plan["lm_head"] = "grouped_gemm"
    cases = [
        (make("llama"), 1, "1 shards are too few for 2 ranks"),
        (make("llama"), 8, "has 7 key and value heads"),
        (make("llama", intermediate_size=3), 4, "has only 3 features"),
        (make("gpt2", num_attention_heads=7), 2, "tp_plan"),
        (unknown, 2, "has the style 'grouped_gemm', for lm_head"),
        (torch.nn.Linear(4, 4), 2, "it has no tp_plan"),
    ]
    for model, shards, words in cases:
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(ValueError, match=words):
            allfold.tensor_parallel(model, shards)
        torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)

    model = make("llama")
    allfold.tensor_parallel(model, 2)
    with pytest.raises(ValueError, match="split already"):
        allfold.tensor_parallel(model, 2)
    for token in -1, SIZES["vocab_size"]:
        with pytest.raises(IndexError):
            model(torch.tensor([[token]]))


def test_what_cannot_be_split_is_refused_and_stays_whole(tmp_path):
    assert run_ranks(refusals, 2, tmp_path, lambda _: {}) == [0, 0]


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_smollm2_gives_the_same_200_tokens_on_1_2_and_3_ranks(dtype, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")  # torchrun then gives a lone rank all cores.
    example = [ROOT / "python/examples/tensor_parallel.py", "--dtype", dtype]
    outputs = [subprocess.check_output([*torchrun(n), *example], text=True) for n in (1, 2, 3)]
    texts = {output.rsplit("\n", 2)[0] for output in outputs}  # The last line has the speed.
    assert len(texts) == 1
    assert "blue" in outputs[0]
    assert "the logits of 200 tokens have the digest" in texts.pop()
