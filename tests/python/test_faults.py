"""Ranks that die, stop, fork or are interrupted. Each scenario runs in every rank's process."""

import os
import signal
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
        second.set_timeout(timedelta(milliseconds=300))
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
    }
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        calls[waiting_in]()
    dist.destroy_process_group()
    assert time.monotonic() - start < 2
    job.note("done")


@pytest.mark.parametrize("waiting_in", ["a call", "a wait", "backward"])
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
