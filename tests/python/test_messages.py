"""Sends and receives whose peers die, are late or leave."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from faults import KILLED, PLACEMENTS, die, fails, set_timeout
from processes import run_ranks


@pytest.fixture(params=["one host", "network"])
def run(request, tmp_path):
    def run(scenario, size, *arguments):
        return run_ranks(scenario, size, tmp_path, PLACEMENTS[request.param], *arguments)

    return run


def losing_the_peer(job, source):
    job.connect()
    job.note(f"connected {job.rank}")
    if job.rank == 1:
        job.await_note("connected 0")
        die(job)
    assert fails("remote", lambda: dist.recv(torch.ones(4), source)).rank == 1
    assert time.monotonic() - job.await_note("died") < 5  # Not the timeout.
    assert fails("remote").rank == 1


@pytest.mark.parametrize("source", [1, None])
def test_a_dead_peer_is_named(run, source):
    assert run(losing_the_peer, 2, source) == [0, KILLED]


def timing_out(job):
    job.connect()
    if job.rank == 0:
        set_timeout(dist.group.WORLD, timedelta(milliseconds=200))
        work = dist.irecv(torch.ones(4), 1)
        time.sleep(0.4)
        assert not work.is_completed()  # The timeout counts from the wait.
        assert fails("timeout", work.wait).rank == 1
        fails("timeout")
    else:
        fails("remote", lambda: dist.recv(torch.ones(4), 0))


def test_a_timeout_fails_the_group(run):
    assert run(timing_out, 2) == [0, 0]


def sending_and_leaving(job):
    job.connect()
    if job.rank == 0:
        dist.irecv(torch.ones(1), 1)
        dist.isend(torch.arange(1 << 20), 1)
        dist.send(torch.arange(5), 1, tag=1)
        dist.destroy_process_group()
    else:
        time.sleep(0.3)
        for count, tag in (5, 1), (1 << 20, 0):
            received = torch.zeros(count, dtype=torch.int64)
            dist.recv(received, 0, tag=tag)
            assert received.equal(torch.arange(count))


def test_destroying_the_group_finishes_its_sends(run):
    assert run(sending_and_leaving, 2) == [0, 0]


def missing_a_barrier(job):
    job.connect()

    def barrier():
        dist.group.WORLD.monitored_barrier(timedelta(milliseconds=500), wait_all_ranks=True)

    if job.rank == 0:
        job.await_note("coming")
        assert "Ranks 1, 3 failed to pass" in str(fails("timeout", barrier))
    elif job.rank == 2:
        job.note("coming")
        fails("remote", barrier)
        job.note("done")
    job.await_note("done")


def test_a_monitored_barrier_names_the_absent(run):
    assert run(missing_a_barrier, 4) == [0] * 4
