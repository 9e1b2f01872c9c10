"""Making groups: on a store that has been used, out of several worlds, and with many ranks."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from faults import KILLED, PLACEMENTS, assert_sums, die, fails, start_on_gloo
from processes import Job, run_ranks

import allfold

ONE_HOST = PLACEMENTS["one host"]


def join(job, store, size, timeout=20):
    dist.init_process_group(
        "allfold", store=store, rank=job.rank, world_size=size, timeout=timedelta(seconds=timeout)
    )


def worlds_on_one_store(job):
    store = dist.FileStore(str(job.folder / "store"))
    for size, late in (2, 0), (2, 1), (3, 2), (3, 0):
        if job.rank < size:
            time.sleep(0.3 * (job.rank == late))
            join(job, store, size)
            assert_sums(Job(job.folder, job.rank, size))
            dist.barrier(dist.new_group())
            dist.destroy_process_group()
            job.note(f"left {size}")
        else:
            job.await_note("left 2")


def test_a_store_serves_one_world_after_another(run):
    assert run(worlds_on_one_store) == [0, 0, 0]


def trying_again(job, absent):
    store = dist.FileStore(str(job.folder / "store"))
    if job.rank != absent:
        assert fails("timeout", lambda: join(job, store, 3, timeout=1)).rank == absent
        job.note(f"gave up {job.rank}")
    for rank in {0, 1, 2} - {absent}:
        job.await_note(f"gave up {rank}")
    dist.distributed_c10d._world.group_count = 0  # Torch counts the attempt that failed.
    join(job, store, 3)
    assert_sums(job)


@pytest.mark.parametrize("absent", [0, 2])
def test_an_absent_rank_is_named_and_the_next_attempt_works(tmp_path, absent):
    assert run_ranks(trying_again, 3, tmp_path, ONE_HOST, absent) == [0, 0, 0]


def making_a_subgroup(job):
    job.connect()
    job.note(f"connected {job.rank}")
    if job.rank == 2:
        job.await_note("connected 0")
        job.await_note("connected 1")
        die(job)
    if job.rank == 1:
        error = fails("timeout", lambda: dist.new_group([1, 2], timedelta(seconds=1)))
        assert error.rank == 2
        assert "failed at rank 2" in str(error)


def test_a_new_groups_error_has_the_worlds_numbering(tmp_path):
    assert run_ranks(making_a_subgroup, 3, tmp_path, ONE_HOST) == [0, 0, KILLED]


def reusing_names_and_changing_settings(job):
    job.connect()
    for turn in range(3):  # Each group has the name of the one before.
        group = dist.new_group([0, 1, 2], use_local_synchronization=True)
        time.sleep(0.05 * (job.rank == turn))
        start_on_gloo(group).wait()
        dist.barrier(group)
        dist.destroy_process_group(group)
    if job.rank == 1:
        os.environ["ALLFOLD_HOST_ID"] = "elsewhere"
    assert "on 2 hosts" in allfold.describe(dist.new_group())


def test_subgroups_share_the_worlds_set_up_while_the_settings_stay(tmp_path):
    assert run_ranks(reusing_names_and_changing_settings, 3, tmp_path, ONE_HOST) == [0, 0, 0]


def outliving_the_world(job):
    job.connect()
    if job.rank == 2:
        time.sleep(0.2)
        die(job)
    fails("remote")
    survivors = dist.new_group([0, 1], use_local_synchronization=True)
    tensor = torch.ones(1 << 18)
    dist.all_reduce(tensor, group=survivors)
    assert tensor.eq(2).all()


def test_survivors_make_a_subgroup_of_a_failed_world(run):
    assert run(outliving_the_world) == [0, 0, KILLED]


def merging(job):
    world = job.rank // 2
    Job(job.folder, job.rank % 2, 2 - world).connect(name=f"world {world}")
    store = dist.FileStore(str(job.folder / "merged"))
    merged = dist.group.WORLD.merge_remote_group(store, job.size, timedelta(seconds=20))
    tensor = torch.tensor([2.0**job.rank])
    merged.allreduce(tensor).wait()
    assert (tensor.item(), merged.size()) == (7, 3)
    assert "3 ranks" in allfold.describe(merged)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older versions merge once for each device")
def test_worlds_merge(run):
    assert run(merging) == [0, 0, 0]


def asking_for_lazy_connections(job):
    os.environ["TORCH_GLOO_LAZY_INIT"] = "1"
    job.connect()
    assert_sums(job)
    dist.destroy_process_group()


def test_lazy_gloo_does_not_hang(run):
    assert run(asking_for_lazy_connections, size=2) == [0, 0]


def constructing(job):
    store = dist.FileStore(str(job.folder / "store"), job.size)
    with pytest.raises(ValueError, match="0 to 2"):
        allfold.ProcessGroupAllfold(store, 3, 3)
    backend = allfold.ProcessGroupAllfold(store, job.rank, job.size, timedelta(seconds=20))
    tensor = torch.ones(4)
    backend.allreduce([tensor]).wait()
    group = dist.ProcessGroup(store, job.rank, job.size)
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    del backend
    group.allreduce([tensor]).wait()
    assert tensor.tolist() == [9] * 4
    assert "3 ranks" in allfold.describe(group)


def test_a_program_constructs_its_own_group(run):
    assert run(constructing) == [0, 0, 0]


def crowding(job):
    job.connect(timeout=200)
    assert "71 ranks on 1 host" in allfold.describe()
    assert not dist.group.WORLD._get_backend(torch.device("cpu")).spans_hosts()
    assert_sums(job)


@pytest.mark.full
def test_many_ranks_are_still_one_host(tmp_path):
    assert run_ranks(crowding, 71, tmp_path, ONE_HOST) == [0] * 71
