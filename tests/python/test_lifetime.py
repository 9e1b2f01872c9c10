"""Forks, and the end of a group or of its process."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from faults import KILLED, PLACEMENTS, assert_sums, die, fails, make_gloo_backend
from processes import run_ranks
from torch.utils.data import DataLoader

import allfold
from allfold import _registration


def loading(job):
    job.connect()
    loader = DataLoader(range(8), batch_size=2, num_workers=1, multiprocessing_context="fork")
    for _ in range(2):
        for batch in loader:
            expected = batch * job.size
            dist.all_reduce(batch, async_op=True).wait()
            assert batch.equal(expected)

    if (child := os.fork()) == 0:  # Outlives its parent, with all that it inherited.
        try:
            job.await_note("noticed 0")
            job.await_note("noticed 1")
        finally:
            os._exit(0)
    assert child > 0
    assert_sums(job)
    if job.rank == 2:
        time.sleep(0.2)
        die(job)
    assert fails("remote").rank == 2
    assert time.monotonic() - job.await_note("died") < 2
    job.note(f"noticed {job.rank}")


def test_forked_children_neither_break_a_rank_nor_hide_its_death(run):
    assert run(loading) == [0, 0, KILLED]


def connecting_meanwhile(job):
    server = socket.create_server(("127.0.0.1", 0))
    ends = []
    connect = _registration.connect_gloo

    def connect_both(*arguments):
        ends.extend([socket.create_connection(server.getsockname(), 5), server.accept()[0]])
        ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends[0].set_inheritable(True)
        return connect(*arguments)

    _registration.connect_gloo = connect_both
    job.connect()
    make_gloo_backend()
    assert ends[0].get_inheritable()
    if (child := os.fork()) == 0:
        try:
            ends[0].send(b"from the child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    ends[1].settimeout(5)
    assert ends[1].recv(100) == b"from the child"


def test_a_child_keeps_connections_that_are_not_gloos(tmp_path):
    assert run_ranks(connecting_meanwhile, 2, tmp_path, PLACEMENTS["network"]) == [0, 0]


def connections():
    count = 0
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # Not a socket, or not connected.
            end = socket.socket(fileno=int(link.name))
            try:
                count += end.family != socket.AF_UNIX and bool(end.getpeername())
            finally:
                end.detach()
    return count


def forking_with_groups(job):
    job.connect()
    for group in dist.group.WORLD, dist.new_group(timeout=timedelta(days=1000, milliseconds=1)):
        make_gloo_backend(group)
        dist.send(torch.ones(1), (job.rank + 1) % job.size, group)
        dist.recv(torch.ones(1), group=group)
    dist.barrier()
    # In each group torch has one to each peer, and allfold one each for collectives, sends and
    # failures.
    assert connections() == 2 * 4 * (job.size - 1)
    if (child := os.fork()) == 0:
        os._exit(connections())
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()


def test_a_child_has_none_of_gloos_connections(tmp_path):
    assert run_ranks(forking_with_groups, 3, tmp_path, PLACEMENTS["network"]) == [0, 0, 0]


def resources():
    maps = Path("/proc/self/maps").read_text().count("memfd:allfold")
    return [maps, *(len(list(Path("/proc/self", part).iterdir())) for part in ("fd", "task"))]


def many_groups(job, count):
    job.connect()
    # The process keeps the thread of a background call, and a freed buffer, for later ones.
    dist.all_reduce(allfold.shared_zeros(100), async_op=True).wait()
    before = resources()
    for _ in range(count):
        group = dist.new_group()
        tensor = allfold.shared_zeros(100, group=group).fill_(1)
        dist.all_reduce(tensor, group=group, async_op=True)
        dist.destroy_process_group(group)
        assert tensor.eq(job.size).all()
    error = fails("invalid_argument", lambda: group.allreduce(torch.ones(1)).wait())
    assert "destroyed" in str(error)
    del tensor
    deadline = time.monotonic() + 5
    while resources() != before and time.monotonic() < deadline:
        time.sleep(0.05)
    after = resources()
    dist.barrier()  # A rank that left would close the others' connections.
    assert after == before, (before, after)


@pytest.mark.parametrize("count", [5, pytest.param(300, marks=pytest.mark.full)])
def test_destroying_a_group_finishes_its_calls_and_frees_everything(run, count):
    assert run(many_groups, count) == [0, 0, 0]


# The ranks above skip Python's own shutdown, so these are whole programs.
PROGRAM = """
import os, sys, time, torch, torch.distributed as dist, allfold
rank = int(sys.argv[1])
dist.init_process_group("allfold", f"file://{sys.argv[2]}/store", rank=rank, world_size=2)
tensor = torch.ones(1)
dist.all_reduce(tensor, async_op=True).wait()
"""


def run_program(ending, folder):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", PROGRAM + ending, str(rank), folder],
            env={**os.environ, "ALLFOLD_SHM": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        return [(process.communicate(timeout=60)[0], process.returncode) for process in ranks]
    finally:
        for process in ranks:
            process.kill()


def test_a_child_and_then_its_parent_exit_without_destroying_the_group(tmp_path):
    ending = """
if os.fork() == 0:
    try:
        dist.barrier()
    except allfold.Error as error:
        sys.exit(str(error))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
time.sleep(0.5 * rank)
dist.all_reduce(tensor, async_op=True).get_future().then(lambda _: print(tensor.item()))
"""
    for output, status in run_program(ending, tmp_path):
        assert status == 0, output
        assert output.endswith("a forked child cannot use its parent's process group\n4.0\n")


@pytest.mark.full
def test_a_subinterpreter_does_not_upset_the_end(tmp_path):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    ending = f"""
import {module} as interpreters
interpreters.destroy(interpreters.create())
dist.destroy_process_group()
print("ended")
"""
    assert run_program(ending, tmp_path) == [("ended\n", 0)] * 2


def test_a_crash_does_not_wait_for_open_calls(tmp_path):
    ending = """
if rank == 0:
    dist.barrier(async_op=True)
    raise ValueError("a bug")
dist.recv(tensor, 0)
"""
    (first, status), (second, other_status) = run_program(ending, tmp_path)
    assert (status, other_status) == (1, 1)
    assert first.endswith("ValueError: a bug\n")
    assert "dist.recv" in second or "in recv" in second


@pytest.mark.full
def test_a_crash_does_not_wait_for_an_open_send(tmp_path):
    ending = """
if rank == 0:
    dist.isend(torch.ones(1 << 20), 1, tag=1)
    raise ValueError("a bug")
dist.recv(tensor, 0)
"""
    (first, _), (second, _) = run_program(ending, tmp_path)
    assert first.endswith("ValueError: a bug\n")
    assert "rank 0 has failed, died or destroyed" in second
