"""ALLFOLD_REPORT, and python -m allfold."""

import os
import re
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from processes import run_ranks

import allfold


@pytest.fixture
def report_of(tmp_path):
    def report_of(scenario, *arguments, size=3, environments=lambda _: {}):
        def with_report(rank):
            return {"ALLFOLD_REPORT": "1", **environments(rank)}

        assert run_ranks(logged, size, tmp_path, with_report, scenario, *arguments) == [0] * size
        texts = [(tmp_path / f"errors of {rank}").read_text() for rank in range(size)]
        assert not any("collective calls" in text for text in texts[1:])
        return texts[0]

    return report_of


def logged(job, scenario, *arguments):
    os.dup2(os.open(job.folder / f"errors of {job.rank}", os.O_WRONLY | os.O_CREAT), 2)
    scenario(job, *arguments)


def row_of(report, name):
    cells = r" +(\d+) +(\d+) +([\d.]+) +([\d.]+) +([\d.]+|-) +(rank \d+|-)  (.*)"
    found = re.search(rf"^{name}{cells}$", report, re.MULTILINE)
    assert found, report
    names = "calls", "bytes", "seconds", "wall", "waiting", "late", "route"
    return dict(zip(names, found.groups(), strict=True))


def each_kind_of_call(job):
    job.connect()
    pair = dist.new_group([0, 1])
    tensor = torch.ones(100)
    time.sleep(1 if job.rank == 2 else 0)
    dist.all_reduce(tensor, async_op=True).wait()
    torch.ops.allfold.all_reduce_(tensor)
    if job.rank < 2:
        time.sleep(0.5 * job.rank)
        dist.broadcast(tensor, 0, pair)
        (dist.send if job.rank == 0 else dist.recv)(tensor, 1 - job.rank)
    dist.group.WORLD.allreduce([tensor, tensor.clone()]).wait()
    dist.destroy_process_group()


@pytest.mark.parametrize("hosts", [1, 2])
def test_it_has_each_call_and_the_rank_that_was_late(report_of, hosts):
    report = report_of(
        each_kind_of_call, environments=lambda r: {"ALLFOLD_HOST_ID": str(r % hosts)}
    )
    assert "summed over 3 ranks" in report
    row = row_of(report, "all_reduce(?=.*taken)")
    assert (row["calls"], row["bytes"], row["late"]) == ("6", "2400", "rank 2")
    assert float(row["waiting"]) > 50
    assert row_of(report, "broadcast")["late"] == "rank 1"
    assert row_of(report, "send")["bytes"] == row_of(report, "recv")["bytes"] == "400"
    row = row_of(report, "all_reduce(?=.*passed on to gloo)")
    assert (row["calls"], row["bytes"]) == ("3", "2400")
    assert "most of all for rank 2" in report


def one_rank_leaves(job):
    job.connect()
    dist.barrier()
    if job.rank == 1:
        os._exit(0)
    with pytest.raises(allfold.Error):
        dist.barrier()
    dist.destroy_process_group()


def test_a_failed_job_still_has_one(report_of):
    report = report_of(one_rank_leaves, size=2)
    assert "of rank 0" in report
    assert row_of(report, "barrier")["calls"] == "2"


def test_groups_that_a_program_constructs_are_reported_at_exit():
    program = """
import torch, torch.distributed as dist, allfold
allfold.ProcessGroupAllfold(dist.HashStore(), 0, 1).allreduce([torch.ones(2)]).wait()
"""
    environment = {**os.environ, "ALLFOLD_REPORT": "1"}
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"of this process" in ended.stderr
    assert row_of(ended.stderr.decode(), "all_reduce")["bytes"] == "8"


@pytest.mark.full
def test_the_comparison_runs_even_under_the_switch():
    environment = {**os.environ, "ALLFOLD_REPLACE_GLOO": "1", "ALLFOLD_REPORT": "1"}
    command = [sys.executable, "-m", "allfold", "--ranks", "3"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "3 ranks on 1 host" in ended.stdout
    assert "all results are right" in ended.stdout
    assert row_of(ended.stderr, "broadcast")["calls"] == str(3 * 4 * (3 * 15 + 3))  # Ours alone.
