"""ALLFOLD_REPLACE_GLOO, in programs that know nothing of allfold."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import _allfold_switch
import pytest
import torch.distributed as dist
from processes import free_port, run_ranks, torchrun

import allfold

PROGRAMS = Path(__file__).with_name("unchanged")


def run(command, **variables):
    return subprocess.run(
        command, env={**os.environ, **variables}, text=True, capture_output=True, timeout=300
    )


def assert_ran_on_allfold(command, collective, **variables):
    ended = run(command, ALLFOLD_REPLACE_GLOO="1", ALLFOLD_REPORT="1", **variables)
    assert ended.returncode == 0, ended.stderr
    assert "summed over 2 ranks" in ended.stderr
    assert re.search(rf"^{collective} .* taken$", ended.stderr, re.MULTILINE), ended.stderr
    assert "passed on" not in ended.stderr


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=pytest.mark.full)])
def test_it_reaches_the_workers_that_a_program_starts(method, tmp_path):
    assert_ran_on_allfold([sys.executable, PROGRAMS / "workers.py", method, tmp_path], "all_reduce")


@pytest.mark.full
def test_lightnings_spawn(tmp_path):
    command = [sys.executable, PROGRAMS / "with_lightning.py", tmp_path]
    assert_ran_on_allfold(command, "all_reduce", MASTER_PORT=str(free_port()))


@pytest.mark.full
def test_accelerate():
    assert_ran_on_allfold([*torchrun(2), PROGRAMS / "with_accelerate.py"], "all_reduce")


@pytest.mark.full
def test_transformers_tp_plan(tmp_path):
    assert_ran_on_allfold([*torchrun(2), PROGRAMS / "with_tp_plan.py", tmp_path], "all_reduce")


def test_unset_it_leaves_torch_alone():
    program = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD.name(), [name for name in sys.modules if "allfold" in name])
"""
    assert run([sys.executable, "-c", program]).stdout.endswith("gloo ['_allfold_switch']\n")


def test_its_value_is_read_as_the_other_switches_are(monkeypatch):
    for value, is_on in {" True ": True, "ON": True, "1": True, "no": False, "": False}.items():
        monkeypatch.setenv("ALLFOLD_REPLACE_GLOO", value)
        assert _allfold_switch.is_on() is is_on
    monkeypatch.setenv("ALLFOLD_REPLACE_GLOO", "all")
    with pytest.raises(ValueError, match="ALLFOLD_REPLACE_GLOO is 'all'"):
        _allfold_switch.is_on()


def only_some_have_it(job, plain_rank):
    if job.rank == plain_rank:
        with pytest.raises(RuntimeError):
            job.connect(backend="gloo", timeout=5)
        return
    allfold.replace_gloo()
    assert os.environ["ALLFOLD_REPLACE_GLOO"] == "1"  # For the processes that it starts.
    with pytest.raises(allfold.Error, match="ALLFOLD_REPLACE_GLOO") as raised:
        job.connect(backend="gloo", timeout=600)
    assert (raised.value.code, raised.value.rank) == ("mismatch", plain_rank)


@pytest.mark.parametrize("plain_rank", [2, pytest.param(0, marks=pytest.mark.full)])
def test_a_rank_without_it_is_named_at_once(plain_rank, tmp_path):
    assert run_ranks(only_some_have_it, 3, tmp_path, lambda _: {}, plain_rank) == [0] * 3


def late_after_a_gloo_world(job):
    store = dist.FileStore(str(job.folder / "store"), job.size)
    job.connect(backend="gloo", store=store)
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(3 * job.rank)
    job.connect(store=store)
    assert allfold.describe().startswith("2 ranks")


def test_what_an_earlier_gloo_group_left_in_the_store_is_no_such_rank(tmp_path):
    assert run_ranks(late_after_a_gloo_world, 2, tmp_path, lambda _: {}) == [0, 0]
