"""The choice between allfold and the gloo backend for CUDA tensors. It needs no GPU."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("route") / "gpu_route_test"
    sources = HERE.parents[1] / "python/src"
    compile_ = ["c++", "-std=c++20", "-pthread", f"-I{sources}", HERE / "gpu_route_test.cc"]
    subprocess.run([*compile_, "-o", path], check=True)
    return path


@pytest.mark.parametrize(
    ("gpus", "routes"),
    [("0+ 1+ 3+", "0 1 3"), ("0+ 1 2+", "gloo gloo gloo"), ("0 1", "gloo gloo")],
)
def test_all_ranks_choose_alike_and_once(program: Path, gpus: str, routes: str) -> None:
    output = subprocess.check_output([program, *gpus.split()], text=True, timeout=30)
    assert output == f"{routes} after 1 exchange"
