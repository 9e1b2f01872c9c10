"""What ends a wait: timeouts, abort and Ctrl-C."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from faults import PLACEMENTS, assert_sums, fails, make_gloo_backend, set_timeout, start_on_gloo
from processes import run_ranks
from torch.nn.parallel import DistributedDataParallel


def shortened_timeouts(job):
    job.connect()
    first, second = dist.new_group(), dist.new_group()
    if job.rank == 0:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(milliseconds=200)
        error = fails("timeout", first.allreduce([torch.ones(4)], options).wait)
        assert "after 200 ms" in str(error)
        set_timeout(second, timedelta(milliseconds=300))
        assert "after 300 ms" in str(fails("timeout", lambda: dist.barrier(second)))
        work = dist.barrier(async_op=True)
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(timedelta(milliseconds=50))
        job.note("done")
        assert work.wait()
    else:
        job.await_note("done")
        dist.barrier()


def test_timeouts_of_a_call_a_group_and_a_wait(run):
    assert run(shortened_timeouts) == [0, 0, 0]


def lengthened_timeouts(job):
    job.connect()
    groups = [dist.new_group(timeout=timedelta(seconds=1)) for _ in range(3)]
    set_timeout(groups[0], timedelta(seconds=20))
    groups[1]._get_backend(torch.device("cpu"))._set_default_timeout(timedelta(seconds=20))
    options = [dist.AllreduceOptions() for _ in groups]
    options[2].timeout = timedelta(seconds=20)
    time.sleep(1.5 * job.rank)
    tensors = list(torch.ones(3, 4))
    works = [g.allreduce([t], o) for g, t, o in zip(groups, tensors, options, strict=True)]
    if hasattr(groups[0], "set_timeout"):  # In torch 2.7, the gloo backend's cannot grow.
        works.append(start_on_gloo(groups[0]))
    assert all(work.wait() for work in works)
    assert all(tensor.eq(2).all() for tensor in tensors)


@pytest.mark.parametrize("placement", ["one host", "network"])
def test_timeouts_can_grow(tmp_path, placement):
    assert run_ranks(lengthened_timeouts, 2, tmp_path, PLACEMENTS[placement]) == [0, 0]


def callback_awaits_a_later_call(job):
    job.connect()
    released = threading.Event()
    if job.rank == 0:
        dist.barrier(async_op=True).get_future().then(lambda _: released.wait(30))
        job.note("added")
        job.await_note("joined")
        set_timeout(dist.group.WORLD, timedelta(milliseconds=300))
        assert "callback" in str(fails("timeout"))
        released.set()
    else:
        job.await_note("added")
        dist.barrier()
        job.note("joined")
        assert fails("remote").rank == 0
    dist.destroy_process_group()


def test_a_callback_that_holds_up_a_call_times_out(tmp_path):
    assert run_ranks(callback_awaits_a_later_call, 2, tmp_path, PLACEMENTS["network"]) == [0, 0]


def slow(job):
    job.connect()
    assert_sums(job)
    time.sleep(2 if job.rank == 2 else 0)
    start = time.process_time()
    assert_sums(job)
    assert time.process_time() - start < 0.05 * 2


def test_waiting_for_a_slow_rank_takes_little_cpu(run):
    assert run(slow) == [0, 0, 0]


def aborted(job):
    job.connect()
    if job.rank == 0:
        queued = dist.barrier(async_op=True)
        threading.Timer(0.3, dist.group.WORLD.abort).start()
        fails("aborted")
        fails("aborted", queued.wait)
        job.note("aborted")
    elif job.rank == 1:
        assert fails("remote", dist.barrier).rank == 0
        job.note("noticed")
    job.await_note("aborted")
    job.await_note("noticed")
    dist.destroy_process_group()


def test_abort_wakes_all_waiters(run):
    assert run(aborted) == [0, 0, 0]


def aborted_while_waiting(job, waiting_for):
    job.connect()
    make_gloo_backend()
    released = threading.Event()
    if job.rank == 1:
        job.await_note("added")
        dist.barrier()
        job.await_note("done")
        return
    first = dist.barrier(async_op=True)
    if waiting_for == "a callback":
        first.get_future().then(lambda _: released.wait(30))
    job.note("added")
    count = 2 if waiting_for == "gloo" else 0  # One on each interface.
    works = [start_on_gloo() for _ in range(count)]
    start = time.monotonic()
    timer = threading.Timer(0.5, dist.group.WORLD.abort)
    timer.start()
    fails("aborted", dist.barrier)
    timer.join()
    for work in works:
        with pytest.raises(RuntimeError):
            work.wait()
    assert time.monotonic() - start < 15  # Not the timeout.
    released.set()
    job.note("done")


@pytest.mark.parametrize("waiting_for", ["gloo", "a callback"])
def test_abort_ends_a_wait_for_earlier_work(tmp_path, waiting_for):
    def two_interfaces(rank):
        return {"GLOO_SOCKET_IFNAME": "lo,lo"}

    assert run_ranks(aborted_while_waiting, 2, tmp_path, two_interfaces, waiting_for) == [0, 0]


def interrupted(job, waiting_in):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    job.connect()
    make_gloo_backend()
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    if job.rank == 1:
        job.await_note("done")
        return
    calls = {
        "a call": dist.barrier,
        "a wait": lambda: dist.barrier(async_op=True).wait(),
        "recv": lambda: dist.recv(torch.ones(4), 1),
        "send": lambda: dist.send(torch.ones(1 << 20), 1),
        "backward": model(torch.ones(4)).sum().backward,
        "a barrier behind gloo": lambda: (
            start_on_gloo(),
            dist.barrier(),
        ),
    }
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        try:
            calls[waiting_in]()
        finally:
            time.sleep(0)  # Torch 2.7's backward raises the call's own error just before.
    dist.destroy_process_group()
    assert time.monotonic() - start < 2
    job.note("done")


@pytest.mark.parametrize(
    "waiting_in", ["a call", "a wait", "recv", "send", "backward", "a barrier behind gloo"]
)
def test_ctrl_c_ends_a_wait(tmp_path, waiting_in):
    for name in "one host", "network":
        (tmp_path / name).mkdir()
        assert run_ranks(interrupted, 2, tmp_path / name, PLACEMENTS[name], waiting_in) == [0, 0]


def own_handler(job):
    job.connect()
    caught = []
    signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    time.sleep(0.6 * job.rank)
    assert_sums(job)
    assert caught


def test_a_program_that_handles_ctrl_c_keeps_its_group(tmp_path):
    assert run_ranks(own_handler, 2, tmp_path, PLACEMENTS["one host"]) == [0, 0]
