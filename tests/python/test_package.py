"""The installed package."""

import importlib
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch

import allfold

ROOT = Path(__file__).parents[2]
PACKAGE = Path(allfold.__file__).parent

ONE_RANK = """
import torch, torch.distributed as dist
dist.init_process_group("allfold", store=dist.HashStore(), rank=0, world_size=1)
tensor = torch.ones(2)
dist.all_reduce(tensor, dist._make_nccl_premul_sum(3.0))
import allfold
print(tensor.tolist(), allfold.__file__)
"""


def output_of(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env={**os.environ, **environment}, text=True)


def test_it_brings_its_own_library():
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    ours = [path for path in mapped if path.name.startswith(("liballfold", "libgloo"))]
    assert {path.parent for path in ours} == {PACKAGE.resolve() / "lib"}


def test_it_is_typed():
    assert (PACKAGE / "py.typed").exists()
    stub = (PACKAGE / "_native.pyi").read_text()
    names = [name for name in dir(allfold._native) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"(def|class) {name}\b", stub)] == []


def test_another_torch_is_an_import_error(monkeypatch):
    built = (PACKAGE / "torch_version.txt").read_text().strip()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(ImportError) as raised:
        importlib.reload(allfold)
    assert f"built against torch {built}, but this is torch 2.99.0" in str(raised.value)


def test_it_requires_the_torch_that_it_was_built_for():
    assert metadata.requires("allfold") == [f"torch=={torch.__version__.partition('+')[0]}"]


def test_helpers_need_a_process_group():
    with pytest.raises(ValueError, match="does not exist"):
        allfold.shared_zeros(4)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older torch may not read entry points")
def test_torch_finds_it_without_an_import():
    assert output_of(ONE_RANK).startswith("[3.0, 3.0]")


@pytest.mark.full
def test_it_installs_from_a_git_url(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    subprocess.run([*install, "--target", tmp_path, f"git+file://{ROOT}"], check=True)
    output = output_of("import allfold" + ONE_RANK, PYTHONPATH=str(tmp_path))
    assert output.strip() == f"[3.0, 3.0] {tmp_path}/allfold/__init__.py"
