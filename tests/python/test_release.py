"""What users wrote for the last release, or stored with it, must work with today's package."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import run_ranks, torchrun
from torch.nn.parallel import DistributedDataParallel

import allfold

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/release"
RELEASE = (STORED / "commit").read_text().strip()


@pytest.mark.parametrize(
    ("name", "ranks", "arguments"),
    [
        ("same_weights.py", 2, []),
        pytest.param("any_ranks.py", None, ["--ranks=3"], marks=pytest.mark.full),
        pytest.param("compressed_training.py", 2, ["--steps=3"], marks=pytest.mark.full),
        pytest.param("tensor_parallel.py", 2, ["--tokens=4"], marks=pytest.mark.full),
    ],
)
def test_its_examples_run(tmp_path, name, ranks, arguments):
    try:
        for file in {name, "same_weights.py"}:  # One of them imports that.
            show = ["git", "-C", ROOT, "show", f"{RELEASE}:python/examples/{file}"]
            (tmp_path / file).write_bytes(subprocess.check_output(show))
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"there is no git history with the released commit {RELEASE}")
    launcher = torchrun(ranks) if ranks else [sys.executable]
    subprocess.run([*launcher, name, *arguments], cwd=tmp_path, check=True, timeout=600)


def training_with_the_stored_state(job):
    job.connect()
    hook, state = pickle.loads((STORED / "compression_state.pickle").read_bytes())
    assert hook is allfold.compression_hook
    assert vars(state).keys() == vars(allfold.CompressionState()).keys()
    model = DistributedDataParallel(torch.nn.Linear(100_000, 1, bias=False))
    model.register_comm_hook(state, hook)
    inputs = torch.linspace(1, 2, 100_000)
    model(inputs * (job.rank + 1)).backward()
    error = (model.module.weight.grad - 1.5 * inputs).abs().max()
    assert 1e-4 < error < 0.05  # That of int8, which is the state's compression.


def test_its_pickled_compression_state_trains(tmp_path):
    apart = {"ALLFOLD_SHM": "0"}
    assert run_ranks(training_with_the_stored_state, 2, tmp_path, lambda rank: apart) == [0, 0]
