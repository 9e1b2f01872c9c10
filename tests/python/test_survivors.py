"""Going on without a rank: shrink_group, reconfigure, and training to the same weights."""

import re
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import any_ranks
import pytest
import torch
import torch.distributed as dist
from faults import KILLED, FatalStore, assert_sums, die, fails
from processes import Job, run_ranks
from torch.nn.parallel import DistributedDataParallel

import allfold

shrinks = pytest.mark.skipif(not hasattr(dist, "shrink_group"), reason="no shrink_group in torch")
reconfigures = pytest.mark.skipif(
    not hasattr(dist, "_reconfigure"), reason="no reconfigure in torch"
)


def assert_members(job, members):
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(job.rank), len(members))
    gathered = torch.ops.allfold.all_gather(torch.tensor(job.rank), len(members))
    assert gathered.tolist() == members
    assert_sums(Job(job.folder, job.rank, len(members)))


def shrinking(job, flags):
    job.connect()
    members = list(range(job.size))
    for victim in 0, 2:
        dist.barrier(dist.new_group())
        assert_members(job, members)
        job.note(f"{job.rank} before {victim}")
        if job.rank == victim:
            for member in members:
                job.await_note(f"{member} before {victim}")
            die(job)
        assert fails("remote").rank == members.index(victim)
        assert dist.shrink_group([members.index(victim)], shrink_flags=flags) is dist.group.WORLD
        members.remove(victim)
    assert_members(job, members)
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(job.rank)])).backward()
    assert model.module.weight.grad.item() == 2
    dist.destroy_process_group()


@shrinks
def test_survivors_shrink_the_group_twice(run):
    assert run(shrinking, 1, size=4) == [KILLED, 0, KILLED, 0]


@shrinks
def test_they_need_not_abort_it(tmp_path):
    assert run_ranks(shrinking, 4, tmp_path, lambda rank: {}, 0) == [KILLED, 0, KILLED, 0]


def losing_another(job, connects):
    store = FatalStore(job)
    job.connect(timeout=3, store=store)
    assert_sums(job)
    if job.rank == 0:
        return
    if job.rank == 3 and not connects:
        die(job)
    store.armed = job.rank == 3
    with pytest.raises(allfold.Error, match="failed at rank 3") as raised:
        dist.shrink_group([0])
    assert raised.value.rank == 3


@shrinks
@pytest.mark.parametrize("connects", [False, True])
def test_a_death_while_shrinking_is_named_in_the_old_numbering(tmp_path, connects):
    assert run_ranks(losing_another, 4, tmp_path, lambda rank: {}, connects) == [0, 0, 0, KILLED]


def shrinking_a_subgroup(job):
    job.connect()
    group = dist.new_group()
    if job.rank < 2:
        stuck = dist.all_reduce(torch.ones(1 << 18), group=group, async_op=True)
        smaller = dist.shrink_group([2], group, shrink_flags=1)
        with pytest.raises(allfold.Error):
            stuck.wait()
        assert allfold.exact_sum(torch.ones(1), smaller) == 2
    assert_sums(job)


@shrinks
def test_shrinking_ends_calls_that_wait_for_a_live_rank(tmp_path):
    assert run_ranks(shrinking_a_subgroup, 3, tmp_path, lambda rank: {}) == [0] * 3


def reconfigure(job, uuid, members, kind=list):
    store = dist.FileStore(str(job.folder / f"handles {uuid}"))
    store.set(str(job.rank), dist._get_reconfigure_handle())
    handles = kind(store.get(str(member)).decode() for member in members)
    dist._reconfigure(uuid, handles).wait()
    assert_members(job, members)
    job.note(f"{job.rank} in {uuid}")
    for member in members:
        job.await_note(f"{member} in {uuid}")


def connect_lazily(job, backend):
    store = dist.FileStore(str(job.folder / "store"))
    dist.init_process_group(
        backend,
        store=store,
        rank=job.rank,
        world_size=job.size,
        timeout=timedelta(seconds=20),
        enable_reconfigure=True,
    )
    assert dist._supports_reconfigure()


def reconfiguring(job):
    connect_lazily(job, "allfold")
    assert "reconfigure()" in str(fails("invalid_argument"))
    if job.rank < 3:
        reconfigure(job, 1, [0, 1, 2], set)
        if job.rank == 1:
            die(job)
        assert fails("remote").rank == 1
        reconfigure(job, 2, [2, 0])
    reconfigure(job, 3, [3, 0, 2])  # One joins.
    dist.destroy_process_group()


@reconfigures
def test_ranks_leave_and_join_by_reconfigure(run):
    assert run(reconfiguring, size=4) == [0, KILLED, 0, 0]


def misconfiguring(job):
    allfold.replace_gloo()
    connect_lazily(job, "gloo")
    reconfigure(job, 1, [0, 1])
    own = dist._get_reconfigure_handle()
    for handles, words in [([], "not part"), ([own, own], "unique"), ([own, "x"], "'x'")]:
        with pytest.raises(allfold.Error, match=words):
            dist._reconfigure(2, handles)
    with pytest.raises(allfold.Error, match="already used"):
        dist._reconfigure(1, [own])
    with pytest.raises(RuntimeError, match=r"(?i)time"):
        absent = "allfold:0009:1:1:9"
        dist._reconfigure(10 + job.rank, [own, absent], timeout=timedelta(seconds=1))
    assert_members(job, [0, 1])
    total = allfold.ShardSum(torch.ones(1), 2)
    reconfigure(job, 3, [1, 0])
    assert "was made for rank" in str(fails("invalid_argument", total.all_reduce))


@reconfigures
def test_a_reconfigure_that_fails_leaves_the_group_as_it_was(tmp_path):
    assert run_ranks(misconfiguring, 2, tmp_path, lambda rank: {}) == [0, 0]


def training(job, victim):
    with (job.folder / "output").open("a") as sys.stdout:
        any_ranks.train(job.rank, job.size, job.folder, victim)


def weights_after(scenario, folder, size, *arguments):
    folder.mkdir()
    run_ranks(scenario, size, folder, lambda rank: {}, *arguments)
    return (folder / "output").read_text()


@pytest.fixture(scope="module")
def weights():
    command = [sys.executable, Path(any_ranks.__file__), "--ranks", "1"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert float(re.search(r"loss ([\d.]+)", output)[1]) < 2  # From 3.5.
    return output.removeprefix("1 ranks")


@pytest.mark.parametrize("size", [2, 3, 4])
def test_the_weights_are_those_of_one_rank(tmp_path, weights, size):
    assert weights_after(training, tmp_path / "job", size, None) == f"{size} ranks{weights}"


@shrinks
@pytest.mark.parametrize("victim", [0, 2])
def test_the_weights_survive_a_kill(tmp_path, weights, victim):
    assert weights_after(training, tmp_path / "job", 4, victim) == f"3 ranks{weights}"


def training_out_of_step(job):
    """Rank 2 dies after a sum that rank 1 has, and rank 0 takes for failed."""
    all_reduce = allfold.GradientSum.all_reduce
    calls = []

    def all_reduce_unevenly(gradients):
        all_reduce(gradients)
        calls.append(None)
        if len(calls) == 3 and job.rank == 2:
            threading.Timer(0.2, die, [job]).start()
            threading.Event().wait()
        if len(calls) == 3 and job.rank == 0:
            job.await_note("died")
            dist.barrier()

    allfold.GradientSum.all_reduce = all_reduce_unevenly
    training(job, None)


@shrinks
def test_the_weights_survive_a_step_that_only_some_finished(tmp_path, weights):
    assert weights_after(training_out_of_step, tmp_path / "job", 3) == f"2 ranks{weights}"
