"""torch.ops.allfold."""

import pytest
import torch
import torch.distributed as dist
from reference import DTYPES, reduced, same_bits, sample, total

import allfold

ops = torch.ops.allfold


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("count", [0, 37, 40_001])
def test_they_have_the_bits_of_all_reduce(group, rank, size, dtype, count):
    name = group.group_name
    mine = sample(rank, (size, count), dtype)
    expected = reduced("SUM", [sample(other, (size, count), dtype) for other in range(size)])
    assert same_bits(ops.all_reduce(mine, "sum", name), expected)
    assert same_bits(ops.reduce_scatter(mine, size, "sum", name), expected[rank : rank + 1])
    assert same_bits(mine, sample(rank, (size, count), dtype))
    if rank == 0:  # The two are the same call.
        dist.all_reduce(mine, group=group)
    else:
        assert ops.all_reduce_(mine, group=name) is mine
    assert same_bits(mine, expected)


@pytest.mark.parametrize("name", ["avg", " Max", "PROD", "min"])
def test_operations_by_name(rank, size, name):
    op = {"PROD": "PRODUCT"}.get(name, name.strip().upper())
    inputs = [sample(other, 99, torch.bfloat16) for other in range(size)]
    assert same_bits(ops.all_reduce(inputs[rank], name), reduced(op, inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("shards", [1, 3, 6, 7])
def test_shard_sum_has_the_bits_of_as_many_ranks_as_shards(group, dtype, shards):
    for shape in (5, 3), (5, 3), (0, 2), (), (70_001,):
        every = torch.stack([sample(shard, shape, dtype) for shard in range(shards)])
        mine = allfold.ShardSum(every[0], shards, group).mine
        parts = every[mine.start : mine.stop].movedim(0, -1).contiguous().movedim(-1, 0)
        summed = ops.shard_sum(parts, shards, group.group_name)
        assert same_bits(summed.flatten(), reduced("SUM", list(every.view(shards, -1))))
        assert summed.shape == shape
        assert same_bits(parts, every[mine.start : mine.stop])


def test_one_ranks_wrong_shards_are_an_error_on_all(rank, size):
    with pytest.raises(allfold.Error, match=f"rank 1.* has 3 shards.* share of {2 * size} is 2"):
        ops.shard_sum(torch.ones(3 if rank == 1 else 2, 4), 2 * size)
    with pytest.raises(allfold.Error, match="positive number of shards"):
        ops.shard_sum(torch.ones(2, 4), -1)
    with pytest.raises(allfold.Error, match="same shards"):
        ops.shard_sum(torch.ones(2, 4 + rank), 2 * size)
    assert ops.shard_sum(torch.ones(2, 4), 2 * size).tolist() == [2 * size] * 4


def test_an_operation_of_allfolds_own(rank):
    expected = sample(rank, 9)
    dist.all_reduce(expected, allfold.op("norm2"))
    assert same_bits(ops.all_reduce(sample(rank, 9), "norm2"), expected)


def test_shapes_and_strides(rank, size):
    tensor = sample(rank, (6, 4))
    assert same_bits(ops.all_reduce(tensor.t()), total(size, (6, 4)).t())
    assert ops.all_reduce(torch.ones(1).expand(3)).tolist() == [size] * 3
    gathered = torch.cat([sample(other, (6, 4)).t() for other in range(size)])
    assert same_bits(ops.all_gather(tensor.t(), size), gathered)
    assert ops.all_gather(torch.tensor(rank), size).tolist() == list(range(size))
    ops.all_reduce_(tensor[:, 1])
    assert same_bits(tensor[:, 1], total(size, (6, 4))[:, 1])
    assert same_bits(tensor[:, 0], sample(rank, (6, 4))[:, 0])


@pytest.mark.parametrize("count", [4, 100_000])
def test_they_follow_the_groups_earlier_calls(group, rank, size, count):
    tensor = torch.full((count,), float(rank == 0), dtype=torch.float64)
    for _ in range(5):
        dist.all_reduce(tensor, group=group, async_op=True)
        ops.all_reduce_(tensor, "sum", group.group_name)
    assert tensor.eq(size**9).all()


def test_under_inference_mode(rank, size):
    outside = sample(rank, 8)
    with torch.inference_mode():
        assert same_bits(ops.all_reduce_(sample(rank, 8)), total(size, 8))
        assert same_bits(ops.all_reduce_(outside), total(size, 8))
        assert ops.all_gather(outside, size).is_inference()


def test_they_have_no_gradient(rank, size):
    weight = sample(rank, 8).requires_grad_()
    with pytest.raises(RuntimeError, match="not implemented"):
        ops.all_reduce(weight).sum().backward()
    assert same_bits(ops.all_reduce_(weight).detach(), total(size, 8))


@pytest.mark.parametrize(
    ("message", "code", "call"),
    [
        ("disagree on the count", "mismatch", lambda odd: ops.all_reduce_(torch.ones(2 + odd))),
        (
            "'most'",
            "invalid_argument",
            lambda odd: ops.all_reduce(torch.ones(2), "most" if odd else "max"),
        ),
        ("overlap", "invalid_argument", lambda odd: ops.all_reduce_(torch.ones(2 - odd).expand(2))),
        (
            "divide equally",
            "invalid_argument",
            lambda odd: ops.reduce_scatter(torch.ones(60 + odd), dist.get_world_size()),
        ),
        (
            "group_size is",
            "invalid_argument",
            lambda odd: ops.all_gather(torch.ones(1), dist.get_world_size() + odd),
        ),
    ],
)
def test_all_ranks_raise_and_go_on(rank, size, message, code, call):
    with pytest.raises(allfold.Error, match=message) as raised:
        call(rank == size - 1)
    assert (raised.value.code, raised.value.rank) == (code, size - 1)
    assert ops.all_reduce(torch.ones(1)).item() == size


def test_a_group_of_another_backend(gloo, rank, size):
    name = gloo.group_name
    tensor = torch.arange(2.0 * size).view(2, size).t()
    assert ops.all_reduce(tensor, "max", name).equal(tensor)
    assert ops.all_gather(tensor, size, name).equal(tensor.repeat(size, 1))
    assert ops.all_reduce_(tensor.clone(), "sum", name).equal(tensor * size)
    assert ops.reduce_scatter(tensor, size, "sum", name).equal(tensor[rank : rank + 1] * size)


def test_a_destroyed_group():
    group = dist.new_group()
    name = group.group_name
    ops.all_reduce_(torch.ones(1), group=name)
    dist.destroy_process_group(group)
    with pytest.raises(RuntimeError, match="process group"):
        ops.all_reduce_(torch.ones(1), group=name)


def test_subclasses_and_modes_see_the_in_place_call(size):
    seen = []

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class FunctionMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.overloadpacket)
            return function(*args, **kwargs or {})

    tensor = torch.ones(3)
    ops.all_reduce_(tensor.as_subclass(Subclass))
    for mode in FunctionMode(), DispatchMode():
        with mode:
            ops.all_reduce_(tensor)
    assert seen == [ops.all_reduce_] * 3
    assert tensor.eq(size**3).all()


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_takes_the_in_place_call(size):
    def twice(tensor):
        return torch.ops.allfold.all_reduce_(tensor) * 2

    assert torch.jit.script(twice)(torch.ones(3)).eq(2 * size).all()
