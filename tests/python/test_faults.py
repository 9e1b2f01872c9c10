"""Ranks that die, stop, or cannot make a call."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from faults import (
    KILLED,
    PLACEMENTS,
    FatalStore,
    assert_sums,
    die,
    fails,
    make_gloo_backend,
    start_on_gloo,
)
from processes import Job, run_ranks

import allfold


def killed(job, victim, busy):
    job.connect()
    tensor = torch.zeros(1 << 20)

    def work():
        while True:
            dist.all_reduce(tensor)

    if job.rank == victim:
        threading.Timer(0.3, die, [job]).start()
        work() if busy else time.sleep(60)
    error = fails("remote", work)
    limit = 1 if "on 1 host" in allfold.describe() else 2
    assert time.monotonic() - job.await_note("died") < limit
    assert error.rank == victim, error
    assert "has failed" in str(fails("remote"))

    dist.destroy_process_group()
    survivors = Job(job.folder, job.rank - (job.rank > victim), job.size - 1)
    survivors.connect(name="second store")
    assert_sums(survivors)


@pytest.mark.parametrize(("victim", "busy"), [(0, True), (1, False), (2, True)])
def test_survivors_name_a_killed_rank_and_go_on(run, victim, busy):
    assert run(killed, victim, busy) == [KILLED if rank == victim else 0 for rank in range(3)]


def state_of(group):
    return group._get_backend(torch.device("cpu")).get_error().name


def asking_for_the_state(job):
    job.connect()
    slow, aborted = dist.new_group(timeout=timedelta(seconds=1)), dist.new_group()
    fails("mismatch", lambda: dist.all_reduce(torch.ones(1 + job.rank)))
    assert state_of(dist.group.WORLD) == "SUCCESS"
    assert_sums(job)
    if job.rank == 1:
        job.await_note("asked")
        die(job)
    fails("timeout", lambda: dist.barrier(slow))
    aborted.abort()
    states = [state_of(group) for group in (dist.group.WORLD, slow, aborted)]
    assert states == ["SUCCESS", "TIMEOUT", "COMM_ERROR"]
    job.note("asked")
    died = job.await_note("died")
    while state_of(dist.group.WORLD) != "REMOTE_ERROR":  # With no call to notice it.
        assert time.monotonic() - died < 2
        time.sleep(0.01)
    fails("remote")
    assert state_of(dist.group.WORLD) == "REMOTE_ERROR"


@pytest.mark.skipif(torch.__version__ < "2.16", reason="only NCCL has get_error in older versions")
def test_get_error_tells_the_groups_state(run):
    assert run(asking_for_the_state, size=2) == [0, KILLED]


def killed_beside_a_slow_rank(job):
    job.connect()
    if job.rank == 2:  # Dies once it has sent its part, so that nobody is waiting for it.
        threading.Timer(0.3, die, [job]).start()
        dist.barrier()
    elif job.rank == 1:
        assert fails("remote", dist.barrier).rank == 2
        assert time.monotonic() - job.await_note("died") < 2
        job.note("noticed")
    job.await_note("noticed")


def test_a_slow_rank_does_not_hide_a_dead_one(run):
    assert run(killed_beside_a_slow_rank) == [0, 0, KILLED]


def stopped(job):
    job.connect()
    group = dist.new_group(timeout=timedelta(seconds=2))
    if job.rank == 2:
        job.note("victim", os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)
    victim = int(job.await_note("victim"))
    try:
        start = time.monotonic()
        with pytest.raises(allfold.Error, match="rank 2") as raised:
            dist.all_reduce(torch.ones(4), group=group)
        # The first rank to time out tells the others.
        assert (raised.value.code, raised.value.rank) in [("timeout", 2), ("remote", 2)]
        assert 1 < time.monotonic() - start < 4
        job.note(f"done {job.rank}")
        job.await_note(f"done {1 - job.rank}")
    finally:
        if job.rank == 0:
            os.kill(victim, signal.SIGKILL)


def test_a_stopped_rank_is_named_at_the_timeout(run):
    assert run(stopped) == [0, 0, KILLED]


def killed_during_set_up(job):
    store = FatalStore(job)
    job.connect(store=store)
    store.armed = job.rank == 2
    with pytest.raises(allfold.Error) as raised:
        dist.new_group(timeout=timedelta(seconds=3))
    assert raised.value.rank == 2


def test_a_rank_killed_during_set_up_is_an_error(run):
    assert run(killed_during_set_up) == [0, 0, KILLED]


def refused_alone(job):
    job.connect()
    make_gloo_backend()
    if job.rank == 0:
        pending = start_on_gloo()
        fails("mismatch")
        with pytest.raises(RuntimeError):
            pending.wait()
    else:
        with pytest.raises(RuntimeError, match="invalid tensor size"):
            dist.group.WORLD.allreduce([torch.ones(1), torch.ones(2)])
        fails("system", start_on_gloo)


def test_a_rank_that_the_gloo_backend_refuses_does_not_fall_behind(tmp_path):
    assert run_ranks(refused_alone, 2, tmp_path, PLACEMENTS["one host"]) == [0, 0]


def out_of_memory(job, async_op):
    job.connect()
    tensor = torch.ones(1).expand(2**50 if job.rank == 1 else 1)  # The root needs a dense copy.

    def broadcast():
        if work := dist.broadcast(tensor, 1, async_op=async_op):
            work.wait()

    error = fails("system" if job.rank == 1 else "remote", broadcast)
    assert "allocate" in str(error) if job.rank == 1 else error.rank == 1
    fails(error.code)


@pytest.mark.parametrize("async_op", [False, True], ids=["blocking", "async"])
def test_a_tensor_that_torch_cannot_allocate_fails_the_group(run, async_op):
    assert run(out_of_memory, async_op, size=2) == [0, 0]
