"""Every dtype and operation, and the inputs that other backends get wrong."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from reference import COMPLEX, DTYPES, factor, fold, has_meaning, reduced, same_bits, sample, total
from torch._subclasses import FakeTensorMode

import allfold

OPS = ["SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"]


def reduce_op(name, dtype, rank):
    if name == "PREMUL_SUM":
        return dist._make_nccl_premul_sum(factor(rank))
    if dtype in COMPLEX and name not in ("SUM", "AVG"):  # torch refuses its own ReduceOps here.
        spelling = {"BAND": "bitAnd", "BOR": "bitOr", "BXOR": "bitXor"}.get(name, name)
        return allfold.op(spelling, as_complex=True)
    return getattr(dist.ReduceOp, name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_operation(group, rank, size, dtype):
    inputs = [sample(other, 67, dtype) for other in range(size)]
    for name in OPS:
        tensor = inputs[rank].clone()
        if has_meaning(name, dtype):
            dist.all_reduce(tensor, reduce_op(name, dtype, rank), group)
            assert same_bits(tensor, reduced(name, inputs)), name
        else:
            with pytest.raises(allfold.Error) as refusal:
                dist.all_reduce(tensor, reduce_op(name, dtype, rank), group)
            assert refusal.value.code == "invalid_argument"
            assert same_bits(tensor, inputs[rank])


@pytest.mark.parametrize("count", [0, 1, 2, 4097, 300_001, 2_500_003])
def test_sizes(group, rank, size, count):
    for dtype in torch.float32, torch.bfloat16:
        inputs = [sample(other, count, dtype) for other in range(size)]
        tensor = inputs[rank].clone()
        dist.all_reduce(tensor, group=group)
        assert same_bits(tensor, reduced("SUM", inputs))


def test_premul_sum_takes_a_tensor(group, rank, size):
    tensor = torch.ones(3)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(torch.tensor([rank + 1.0])), group)
    assert tensor.tolist() == [size * (size + 1) / 2] * 3


def test_edges(group, rank, size):
    def allreduce(values, dtype, op=dist.ReduceOp.SUM):
        tensor = torch.full((64,), values[rank], dtype=dtype)
        dist.all_reduce(tensor, op, group)
        return tensor

    if size == 3:
        assert allreduce([256, 1, 1], torch.bfloat16).eq(258).all()
        assert allreduce([1e8, 1, -1e8], torch.float32).eq(0).all()
    assert allreduce([40000] * size, torch.float16, dist.ReduceOp.AVG).eq(40000).all()
    assert allreduce([True] * size, torch.bool).view(torch.uint8).eq(1).all()
    for odd in range(size):
        values = [float("nan") if other == odd else 1.0 for other in range(size)]
        assert allreduce(values, torch.float32, dist.ReduceOp.MAX).isnan().all()


VIEWS = {
    "every second": ((8,), lambda t: t[::2]),
    "columns": ((300, 500), lambda t: t[:, 7:300]),
    "transposed": ((33, 17), lambda t: t.t()),
    "ten dimensions": ((3,) * 10, lambda t: t[(slice(None, None, 2),) * 10]),
    "scalar": ((4,), lambda t: t[2]),
    "empty": ((4, 4), lambda t: t[:0, ::2]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_reduced_and_the_rest_left_alone(group, rank, size, name):
    shape, view = VIEWS[name]
    tensor = sample(rank, shape)
    expected = tensor.clone()
    view(expected).copy_(view(total(size, shape)))
    dist.all_reduce(view(tensor), group=group)
    assert same_bits(tensor, expected)


def test_ranks_may_differ_in_layout(group, rank, size):
    tensor = sample(rank, (2, 3, 4, 5))
    if rank == 0:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    dist.all_reduce(tensor, group=group)
    assert same_bits(tensor, total(size, (2, 3, 4, 5)))


def test_inference_tensors_and_parameters(group, rank, size):
    with torch.inference_mode():
        frozen = sample(rank, 5)
        outputs = [torch.empty(5) for _ in range(size)]
        dist.all_gather(outputs, frozen, group, async_op=True).wait()
    assert all(same_bits(outputs[other], sample(other, 5)) for other in range(size))
    parameter = torch.nn.Parameter(sample(rank, 5))
    dist.all_reduce(parameter, group=group)
    assert same_bits(parameter, total(size, 5))


def test_operations_that_torch_lacks(group, rank, size):
    inputs = [sample(other, 50) for other in range(size)]
    tensor = inputs[rank].clone()
    dist.all_reduce(tensor, allfold.op("max abs"), group)
    assert same_bits(tensor, torch.stack(inputs).abs().amax(0))
    tensor = inputs[rank].clone()
    dist.all_reduce(tensor, allfold.op("norm2"), group)
    torch.testing.assert_close(tensor, torch.stack(inputs).norm(dim=0))
    with pytest.raises(allfold.Error, match="as_complex=True"):
        dist.all_reduce(sample(rank, 4, torch.complex64), allfold.op("norm2"), group)


COMPLEX_TENSORS = {
    "plain": lambda: torch.tensor([1j]),
    "a view of reals": lambda: torch.view_as_complex(torch.tensor([[0.0, 1.0]])),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", COMPLEX_TENSORS)
def test_autograd_state_does_not_change_a_complex_product(group, size, mode, kind):
    with mode():
        tensor = COMPLEX_TENSORS[kind]()
        with pytest.raises(allfold.Error, match="as_complex=True"):
            dist.all_reduce(tensor, allfold.op("product"), group)
    with pytest.raises(allfold.Error, match="as_complex=True"), dist._coalescing_manager(group):
        dist.all_reduce(tensor, allfold.op("product"), group)
    with mode():
        dist.all_reduce(tensor, allfold.op("product", as_complex=True), group)
        assert tensor.tolist() == [1j**size]
        pairs = torch.tensor([2.0, 3.0]).view(1, 2)
        dist.all_reduce(pairs, allfold.op("product"), group)
        assert pairs.tolist() == [[2**size, 3**size]]


def test_marking_complex_views_leaves_them_as_they_were():
    allfold.op("product")
    leaf = torch.tensor([1 + 2j], requires_grad=True)
    reals = torch.view_as_real(leaf)
    reals.square().sum().backward()
    assert (reals.data_ptr(), leaf.grad.tolist()) == (leaf.data_ptr(), [2 + 4j])
    assert copy.deepcopy(reals.detach()).tolist() == [[1, 2]]
    assert torch.vmap(torch.view_as_real)(leaf).tolist() == [[1, 2]]
    with FakeTensorMode():
        assert torch.view_as_real(torch.empty(3, dtype=torch.complex64)).shape == (3, 2)


def test_custom_reducers(group, rank, size):
    assert allfold.load_reducers(os.environ["REDUCERS"]) == [
        "lambda-sum",
        "arg-max",
        "adasum",
        "top-k",
    ]
    tensor = sample(rank, 100)
    dist.all_reduce(tensor, allfold.op("lambda-sum"), group)
    assert same_bits(tensor, total(size, 100))

    def candidates(owner):
        scores = sample(owner, 40).view(torch.int32)
        return torch.stack([scores, torch.full_like(scores, owner)]).t()  # Not contiguous.

    def better(a, b):
        return torch.where(b[:, :1].view(torch.float32) > a[:, :1].view(torch.float32), b, a)

    tensor = candidates(rank)
    dist.all_reduce(tensor, allfold.op("arg-max"), group)
    assert same_bits(tensor, fold(better, [candidates(other) for other in range(size)]))

    with pytest.raises(allfold.Error, match="is for float32, not for dtype Int"):
        dist.all_reduce(torch.ones(4, dtype=torch.int32), allfold.op("lambda-sum"), group)
    with pytest.raises(allfold.Error, match="has 12 bytes, but 'arg-max' takes elements of 8"):
        dist.all_reduce(torch.ones(3), allfold.op("arg-max"), group)
    with pytest.raises(allfold.Error, match=r"one of: sum.*registered: lambda-sum, arg-max"):
        allfold.op("median")


@pytest.mark.parametrize("count", [10, 100_000, pytest.param(10_000_000, marks=pytest.mark.full)])
def test_reducers_of_whole_buffers(call, rank, size, count):
    def gradient(owner):
        return torch.randn(count, generator=torch.Generator().manual_seed(owner)) + 1

    def adasum(left, right):
        a, b = left.double(), right.double()
        return ((1 - a @ b / (2 * a @ a)) * a + (1 - a @ b / (2 * b @ b)) * b).float()

    def best(owner):
        scores = gradient(owner).sort(descending=True).values
        return torch.stack([scores.view(torch.int32), torch.full((count,), owner).int()], 1)

    allfold.load_reducers(os.environ["REDUCERS"])
    tensor = gradient(rank)
    call(dist.all_reduce, tensor, allfold.op("adasum"))
    torch.testing.assert_close(tensor, fold(adasum, [gradient(other) for other in range(size)]))

    tensor, everyones = best(rank), torch.cat([best(other) for other in range(size)])
    call(dist.all_reduce, tensor, allfold.op("top-k"))
    order = everyones[:, 0].view(torch.float32).argsort(descending=True, stable=True)
    assert tensor.equal(everyones[order[:count]])


def test_the_gloo_backend_refuses_a_named_operation(gloo):
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(4), allfold.op("norm2"), gloo)


@pytest.mark.full
def test_more_than_2_to_the_31_elements(group, size):
    if size != 2:
        pytest.skip("it takes 2 GiB for each rank")
    tensor = torch.ones(2**31 + 5, dtype=torch.uint8)
    dist.all_reduce(tensor, group=group)
    assert [bound.item() for bound in tensor.aminmax()] == [2, 2]
