"""Each collective in each of its forms, on allfold and passed on to the gloo backend."""

import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from reference import fold, same_bits, sample, total
from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards

import allfold

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # Names that torch has changed.
counts = pytest.mark.parametrize("count", [0, 5, 70_001])


@counts
def test_reduce(call, rank, size, count):
    tensor = sample(rank, count)
    call(dist.reduce, tensor, size - 1)
    assert same_bits(tensor, total(size, count) if rank == size - 1 else sample(rank, count))


@counts
def test_broadcast(call, rank, size, count):
    tensor = sample(rank, count)
    call(dist.broadcast, tensor, size - 1)
    assert same_bits(tensor, sample(size - 1, count))


@counts
def test_all_gather(call, rank, size, count):
    expected = torch.cat([sample(other, count) for other in range(size)])
    outputs = [torch.empty(count, 2)[:, 0] for _ in range(size)]
    call(dist.all_gather, outputs, sample(rank, count))
    assert same_bits(torch.cat(outputs), expected)
    output = torch.empty(size * count)
    call(dist.all_gather_into_tensor, output, sample(rank, count))
    assert same_bits(output, expected)
    for block in rank, 0:  # The input lies within the output.
        output = torch.zeros(size * count)
        own = output.view(size, count)[block].copy_(sample(rank, count))
        call(dist.all_gather_into_tensor, output, own)
        assert same_bits(output, expected)


@counts
def test_reduce_scatter(call, rank, size, count):
    blocks = sample(rank, (size, count))
    expected = total(size, (size, count))[rank]
    output = torch.empty(count)
    call(dist.reduce_scatter, output, list(blocks))
    assert same_bits(output, expected)
    output = torch.empty(count, 2)[:, 1]
    call(dist.reduce_scatter_tensor, output, blocks.flatten())
    assert same_bits(output, expected)
    assert same_bits(blocks, sample(rank, (size, count)))
    for block in rank, 0:  # The output lies within the input.
        blocks = sample(rank, (size, count))
        call(dist.reduce_scatter_tensor, blocks[block], blocks.flatten())
        assert same_bits(blocks[block], expected)


def test_uneven_reduce_scatter(call, rank, size):
    inputs = [sample(rank, 3 + block) for block in range(size)]
    output = torch.empty(3 + rank)
    call(dist.reduce_scatter, output, inputs)
    assert same_bits(output, total(size, 3 + rank))
    assert all(same_bits(tensor, sample(rank, len(tensor))) for tensor in inputs)


def test_all_reduce_coalesced(call, rank, size):
    shapes = [(3,), (0,), (200, 300), (7, 5)]
    tensors = [sample(rank, shape).t() for shape in shapes]
    call(dist.all_reduce_coalesced, tensors)
    assert all(same_bits(t.t(), total(size, s)) for t, s in zip(tensors, shapes, strict=True))


def test_coalesced_tensors_may_share_memory(call, rank, size):
    tensor = sample(rank, 8)
    call(dist.all_reduce_coalesced, [tensor, tensor])
    assert same_bits(tensor, total(size, 8))
    tensor = sample(rank, 8)
    call(dist.all_reduce_coalesced, [tensor[3:], tensor[::2], tensor[:5]])
    assert same_bits(tensor, total(size, 8))


def test_coalescing_manager(group, rank, size):
    gathered = [torch.empty(size * count) for count in (2, 9)]
    with dist._coalescing_manager(group):
        for output in gathered:
            dist.all_gather_into_tensor(output, sample(rank, len(output) // size), group)
    for output in gathered:
        assert same_bits(output, torch.cat([sample(r, len(output) // size) for r in range(size)]))
    scattered = [torch.empty(count) for count in (2, 9)]
    with dist._coalescing_manager(group):
        for output in scattered:
            dist.reduce_scatter_tensor(output, sample(rank, size * len(output)), group=group)
    for output in scattered:
        assert same_bits(output, total(size, size * len(output)).view(size, -1)[rank])


def test_any_dtype_can_be_moved(group, rank):
    tensor = torch.full((6,), rank + 1, dtype=torch.uint8).view(torch.float8_e4m3fnuz)
    dist.broadcast(tensor, 0, group)
    assert tensor.view(torch.uint8).tolist() == [1] * 6
    with pytest.raises(allfold.Error, match="Float8_e4m3fnuz cannot be reduced"):
        dist.all_reduce(tensor, group=group)


def test_the_root_may_broadcast_an_expanded_tensor(group, rank):
    tensor = torch.tensor([7.0]).expand(5) if rank == 0 else torch.zeros(5)
    dist.broadcast(tensor, 0, group)
    assert tensor.tolist() == [7.0] * 5


def test_barrier_waits_for_the_last_rank_without_the_gil(call, rank):
    ticks = []
    done = threading.Event()

    def tick():
        while not done.wait(0.01):
            ticks.append(time.monotonic())

    ticker = threading.Thread(target=tick)
    ticker.start()
    time.sleep(0.4 if rank == 0 else 0)
    arrived = torch.tensor(time.monotonic(), dtype=torch.float64)
    call(dist.barrier)
    left = time.monotonic()
    done.set()
    ticker.join()
    dist.all_reduce(arrived, dist.ReduceOp.MAX)
    assert left >= arrived.item()
    assert sum(moment < arrived.item() for moment in ticks) > 5


def test_calls_keep_their_order(group, rank, size):
    tensor = torch.full((50_000,), float(rank == 0), dtype=torch.float64)
    works = [dist.all_reduce(tensor, group=group, async_op=True) for _ in range(20)]
    dist.all_reduce(tensor, group=group)
    assert tensor.eq(size**20).all()
    assert all(work.wait() and work.is_completed() for work in works)


def test_a_small_call_neither_blocks_nor_needs_a_wait(group, gloo, rank, size):
    tensor = torch.ones(4)
    if rank == 0:
        work = dist.all_reduce(tensor, group=group, async_op=True)
    dist.barrier(gloo)  # Rank 0 has returned before the others begin,
    if rank != 0:
        dist.all_reduce(tensor, group=group)
    dist.barrier(gloo)  # and they have finished before it waits.
    if rank == 0:
        work.wait()
    assert tensor.eq(size).all()


def test_a_large_call_runs_while_its_callers_compute(group, size):
    tensor = torch.ones(1 << 20)
    future = dist.all_reduce(tensor, group=group, async_op=True).get_future()
    deadline = time.monotonic() + 30
    while not future.done():
        assert time.monotonic() < deadline
    assert tensor.eq(size).all()


def test_futures(group, rank, size):
    work = dist.all_reduce(sample(rank, 9), group=group, async_op=True)
    doubled = work.get_future().then(lambda future: future.value()[0] * 2)
    assert same_bits(doubled.wait(), total(size, 9) * 2)
    assert same_bits(work.result()[0], total(size, 9))
    work = dist.all_reduce(sample(rank, 9), group=group, async_op=True)
    work.wait()
    assert same_bits(work.get_future().value()[0], total(size, 9))


def test_a_callback_may_wait_for_further_calls(group, rank, size):
    def again(future):
        tensor = future.value()[0]
        dist.all_reduce(tensor, group=group)
        return dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()[0]

    time.sleep(0.1 if rank == 0 else 0)  # So that the others' callbacks run on allfold's thread.
    work = dist.all_reduce(torch.ones(3), group=group, async_op=True)
    assert work.get_future().then(again).wait().tolist() == [size**3] * 3


def test_subgroups_run_side_by_side(rank, size):
    teams = [[0, size - 1], list(range(1, size)), [0]]
    groups = [dist.new_group(team) for team in teams]
    mine = [(t, g, sample(rank, 30_000)) for t, g in zip(teams, groups, strict=True) if rank in t]
    works = [dist.all_reduce(tensor, group=group, async_op=True) for _, group, tensor in mine]
    for work, (team, group, tensor) in zip(works, mine, strict=True):
        work.wait()
        assert same_bits(tensor, fold(torch.add, [sample(other, 30_000) for other in team]))
        dist.destroy_process_group(group)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older split_group needs an accelerator")
def test_split_group(rank, size):
    teams = [[0], list(range(1, size))]
    group = dist.split_group(split_ranks=teams)
    team = teams[rank > 0]
    assert allfold.describe(group).startswith(f"{len(team)} rank")
    tensor = torch.tensor([rank])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == sum(team)
    dist.destroy_process_group(group)


def test_shared_tensors(group, rank, size):
    tensor = allfold.shared_zeros((300, 1000), group=group)
    assert same_bits(tensor, torch.zeros(300, 1000))
    if "shared memory (" in allfold.describe(group):
        maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [m[0].split("-") for m in maps if "memfd:allfold" in "".join(m[5:])]
        assert any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)
    tensor.copy_(sample(rank, (300, 1000)))
    dist.all_reduce(tensor[1:], group=group)
    assert same_bits(tensor[1:], total(size, (300, 1000))[1:])
    assert same_bits(tensor[0], sample(rank, (300, 1000))[0])
    assert allfold.shared_zeros(0, torch.int8, group).shape == (0,)
    with pytest.raises(allfold.Error, match="disagree on the count"):
        allfold.shared_zeros(rank + 1, group=group)


def test_helpers_refuse_another_backend(gloo):
    with pytest.raises(ValueError, match="backend is gloo"):
        allfold.describe(gloo)


def test_the_profiler_sees_calls_and_their_inputs(size):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(4, 5))
        dist.all_gather_into_tensor(torch.empty(3 * size), torch.ones(3), async_op=True).wait()
        dist.all_to_all_single(*torch.ones(2, size))
        torch.ops.allfold.all_reduce_(torch.ones(7))
    shapes = {event.name: event.input_shapes for event in profile.function_events}
    assert (shapes["allfold:all_reduce"], shapes["allfold:all_gather"]) == ([[4, 5]], [[3]])
    assert (shapes["allfold:all_to_all"], shapes["allfold::all_reduce_"][0]) == ([[size]], [7])


def test_it_accepts_the_gloo_backends_options(size):
    group = dist.new_group(backend="cpu:allfold", pg_options=dist.ProcessGroupGloo._Options())
    assert allfold.describe(group).startswith(f"{size} rank")
    dist.destroy_process_group(group)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="it is about machines without a GPU")
def test_torch_is_not_sent_to_a_missing_gpu(rank, size):
    shard = Shard.from_tensor_and_offsets(torch.full((2,), float(rank)), [2 * rank], rank)
    whole = torch.empty(2 * size) if rank == 0 else None
    init_from_local_shards([shard], 2 * size).gather(0, whole)
    assert rank != 0 or whole.tolist() == [index // 2 for index in range(2 * size)]


def test_what_the_gloo_backend_runs(group, rank, size):
    several = [torch.eye(size)[rank], torch.zeros(size)]
    pending = group.allreduce(several)
    dist.barrier(group)
    assert pending.is_completed()
    assert several[0].tolist() == [1.0] * size

    objects = [None] * size
    dist.all_gather_object(objects, {"rank": rank}, group)
    assert objects == [{"rank": other} for other in range(size)]
