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


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.full) for n in (3, 5))])
def test_under_torchrun(run_suite, ranks):
    assert run_suite(torchrun(ranks)) == 0


@pytest.mark.full
def test_on_two_hosts(run_suite):
    status = run_suite([ROOT / "scripts/run-ranks", "2+1", sys.executable], "-k", "not training")
    if status == 77:
        pytest.skip("this machine does not allow network namespaces")
    assert status == 0


@pytest.mark.full
def test_whole_buffers_are_folded_over_torchs_gloo_too(run_suite, monkeypatch):
    monkeypatch.setenv("ALLFOLD_GLOO_SYNC", "0")
    assert run_suite(torchrun(3), "-k", "whole_buffers and shm-off") == 0


def test_a_cpp_job_starts_under_torchrun_and_again_after_a_crash(tmp_path):
    """The store that torchrun serves keeps what the first attempt wrote."""
    program = Path(__file__).parents[2] / "build/bin/example_any_launcher"
    if not program.exists():
        pytest.skip("scripts/build has not run")
    script = tmp_path / "rank.sh"
    script.write_text(
        f'"{program}" || exit\n[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || {{ sleep 0.5; exit 1; }}\n'
    )
    command = [*torchrun(3), "--max-restarts=1", "--no-python", "sh", script]
    output = subprocess.run(command, check=True, timeout=100, text=True, stdout=subprocess.PIPE)
    assert output.stdout.splitlines() == ["1 + ... + 3 = 6"] * 2
