"""Ranks that die, stop, fork or are interrupted. Each scenario runs in every rank's process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import Job, run_ranks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import allfold
from allfold import _registration

KILLED = -signal.SIGKILL
PLACEMENTS = {
    "one host": lambda rank: {},
    "network": lambda rank: {"ALLFOLD_SHM": "0"},
    "torch's network": lambda rank: {"ALLFOLD_SHM": "0", "ALLFOLD_GLOO_SYNC": "0"},
    "mixed": lambda rank: {"ALLFOLD_HOST_ID": str(rank // 2)},
}


@pytest.fixture(params=PLACEMENTS)
def run(request, tmp_path):
    def run(scenario, *arguments, size=3):
        return run_ranks(scenario, size, tmp_path, PLACEMENTS[request.param], *arguments)

    return run


def die(job):
    job.note("died")
    os.kill(os.getpid(), signal.SIGKILL)


def fails(code, call=lambda: dist.all_reduce(torch.ones(4))):
    with pytest.raises(allfold.Error) as raised:
        call()
    assert raised.value.code == code, raised.value
    return raised.value


def set_timeout(group, timeout):
    if hasattr(group, "set_timeout"):
        group.set_timeout(timeout)
    else:  # Torch 2.7.
        group._get_backend(torch.device("cpu"))._set_default_timeout(timeout)


def start_on_gloo(group=None):
    """Sparse tensors go to the gloo backend."""
    return dist.all_reduce(torch.ones(2).to_sparse(), group=group, async_op=True)


def assert_sums(job):
    tensor = torch.ones(1000)
    dist.all_reduce(tensor)
    assert tensor.eq(job.size).all()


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
    job.connect()
    if job.rank == 2:  # Dies between Gloo's connections and allfold's first exchange.
        connect = _registration.ProcessGroupGloo
        _registration.ProcessGroupGloo = lambda *arguments: (connect(*arguments), die(job))
    # Gloo's own error, if the death finds it still connecting.
    with pytest.raises(RuntimeError):
        dist.new_group(timeout=timedelta(seconds=3))


def test_a_rank_killed_during_set_up_is_an_error(run):
    assert run(killed_during_set_up) == [0, 0, KILLED]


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


def refused_alone(job):
    job.connect()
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
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    if job.rank == 1:
        job.await_note("done")
        return
    calls = {
        "a call": dist.barrier,
        "a wait": lambda: dist.barrier(async_op=True).wait(),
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


@pytest.mark.parametrize("waiting_in", ["a call", "a wait", "backward", "a barrier behind gloo"])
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
    connect = _registration.ProcessGroupGloo

    def connect_both(*arguments):
        ends.extend([socket.create_connection(server.getsockname(), 5), server.accept()[0]])
        ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends[0].set_inheritable(True)
        return connect(*arguments)

    _registration.ProcessGroupGloo = connect_both
    job.connect()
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
    dist.new_group(timeout=timedelta(days=1000, milliseconds=1))
    assert connections() == 2 * 2 * (job.size - 1)  # Torch's and our own, for each group.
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
