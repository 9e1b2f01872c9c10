"""Starts the tests of ranks/ as jobs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import torchrun

import allfold

ROOT = Path(__file__).parents[2]
PACKAGE = Path(allfold.__file__).parent


@pytest.fixture(scope="module")
def run_suite(tmp_path_factory, pytestconfig):
    reducers = tmp_path_factory.mktemp("reducers") / "reducers.so"
    source = ROOT / "mpi_examples/custom/library.cc"
    compile_ = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{PACKAGE}/include"]
    subprocess.run([*compile_, source, PACKAGE / "lib/liballfold.so", "-o", reducers], check=True)

    def run(launcher, *selection):
        suite = ["-m", "pytest", "-qx", "-m", pytestconfig.option.markexpr]
        return subprocess.run(
            [*launcher, *suite, ROOT / "tests/python/ranks", *selection],
            env={**os.environ, "REDUCERS": str(reducers)},
            timeout=900,
        ).returncode

    return run


@pytest.mark.parametrize("ranks", [3, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 5))])
def test_under_torchrun(run_suite, ranks):
    assert run_suite(torchrun(ranks)) == 0


def test_on_two_hosts(run_suite):
    status = run_suite([ROOT / "scripts/run-ranks", "2+1", sys.executable], "-k", "not training")
    if status == 77:
        pytest.skip("this machine does not allow network namespaces")
    assert status == 0
