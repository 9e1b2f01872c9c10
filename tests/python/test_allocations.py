"""A rank that runs out of memory in a call must not answer it with its next one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from allocation_calls import CALLS

HERE = Path(__file__).parent
QUICK_CALLS = [name for name in CALLS if name != "shared_zeros"]


@pytest.fixture(scope="module")
def failing_new(tmp_path_factory: pytest.TempPathFactory) -> Path:
    library = tmp_path_factory.mktemp("preload") / "failing_new.so"
    compile_ = ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", HERE / "failing_new.cc"]
    subprocess.run([*compile_, "-o", library], check=True)
    return library


@pytest.mark.parametrize(
    ("shm", "calls"),
    [
        pytest.param("on", QUICK_CALLS[:1], id="one host"),
        pytest.param("on", QUICK_CALLS, id="one host, more calls", marks=pytest.mark.full),
        pytest.param("on", ["shared_zeros"], id="one host, shared_zeros", marks=pytest.mark.full),
        pytest.param("off", ["all_reduce"], id="network", marks=pytest.mark.full),
        pytest.param("off", list(CALLS), id="network, every call", marks=pytest.mark.full),
    ],
)
def test_no_rank_gets_another_calls_data(
    failing_new: Path, tmp_path: Path, shm: str, calls: list[str]
) -> None:
    with subprocess.Popen(
        [sys.executable, HERE / "allocation_trials.py", tmp_path, *calls],
        env={**os.environ, "LD_PRELOAD": str(failing_new), "ALLFOLD_SHM": shm},
        start_new_session=True,
    ) as job:
        try:
            assert job.wait(timeout=900) == 0
        finally:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)
