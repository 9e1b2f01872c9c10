"""exact_sum, ShardSum and GradientSum."""

import math
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
from reference import DTYPES, reduced, same_bits, sample

import allfold

FLOATS = sorted(
    {d for d in vars(torch).values() if isinstance(d, torch.dtype) and d.is_floating_point}, key=str
)


def finite_values(dtype, count, seed):
    """Any bits, so any exponent. Returns a tensor and its numbers."""
    generator = torch.Generator().manual_seed(seed)
    bits = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8, generator=generator)
    if "float4" in str(dtype):
        halves = [half for pair in bits.tolist() for half in divmod(pair, 16)]
        sizes = [h % 2 / 2 if h % 8 < 2 else (2 + h % 2) * 2.0 ** (h % 8 // 2 - 2) for h in halves]
        return bits.view(dtype), [(-1) ** (h // 8) * s for h, s in zip(halves, sizes, strict=True)]
    numbers = bits.view(dtype).double()
    kept = numbers.abs() < 1e300
    rows = bits.view(count, dtype.itemsize)[kept]
    return rows.view(-1).view(dtype), numbers[kept].tolist()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_sum_is_the_rounded_rational(group, rank, size, dtype):
    parts = [finite_values(dtype, [17_000, 1, 333][other % 3], other) for other in range(size)]
    expected = float(sum(Fraction(number) for _, numbers in parts for number in numbers))
    assert allfold.exact_sum(parts[rank][0], group) == expected


def test_exact_sum_at_the_edges(rank, size):
    def on_rank_0(*numbers):
        return allfold.exact_sum(torch.tensor(numbers if rank == 0 else [], dtype=torch.float64))

    assert on_rank_0(1.7e308, 1.7e308, 5e-324, -1.7e308, -1.7e308) == 5e-324
    assert math.copysign(1, on_rank_0(-0.0)) == -1
    assert on_rank_0(-math.inf, 1) == -math.inf
    assert math.isnan(on_rank_0(-math.inf, math.inf))
    grid = torch.arange(12.0, requires_grad=True).view(3, 4)
    assert allfold.exact_sum(grid.t()[::2]) == 30 * size
    assert allfold.exact_sum(torch.tensor(1j).conj().imag) == -size


@pytest.mark.parametrize("bad", [torch.ones(2, dtype=torch.int32), torch.ones(2) * 1j, [1.0]])
def test_exact_sum_refuses_on_all_ranks(rank, size, bad):
    with pytest.raises(allfold.Error, match=r"rank 0.*real floating"):
        allfold.exact_sum(bad if rank == 0 else torch.ones(2))
    assert allfold.exact_sum(torch.ones(2)) == 2 * size


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_shards_have_the_one_order(group, size, dtype):
    for shards in 1, size, 2 * size, 7:
        expected = reduced("SUM", [sample(index, (3, 11), dtype) for index in range(shards)])
        total = allfold.ShardSum(expected, shards, group)
        for index in total.mine:
            total.add(sample(index, (3, 11), dtype))
        assert same_bits(total.all_reduce(), expected)


@pytest.mark.parametrize("per_rank", [1, 2])
def test_shards_and_results_stay_the_callers_own(size, per_rank):
    total = allfold.ShardSum(torch.empty(5), per_rank * size)
    buffer = torch.empty(5)
    array = torch.ones(5).numpy()
    results = []
    for alias in lambda: buffer, lambda: buffer[:], lambda: torch.from_numpy(array):
        for _ in total.mine:
            total.add(alias().fill_(1))
            alias().fill_(7)
        results.append(total.all_reduce())
        assert alias().eq(7).all()
    assert [result.tolist() for result in results] == [[per_rank * size] * 5] * 3


@pytest.mark.parametrize(
    ("adds", "words"),
    [
        ([(torch.ones(2), None)], "shard 1 was left out"),
        ([(torch.ones(2), None)] * 3, "shard 2 was added"),
        ([(torch.ones(2), 0)] * 2, "shard 0 was added twice"),
        ([(torch.ones(2), -1)], "no shard -1"),
        ([(torch.ones(3), None)] * 2, "shape"),
        ([(torch.ones(2).double(), None)] * 2, "Double"),
        ([(None, None)] * 2, "not a tensor"),
    ],
)
def test_a_wrong_shard_is_an_error_on_all_ranks(rank, size, adds, words):
    total = allfold.ShardSum(torch.empty(2), 2 * size)
    for tensor, index in adds if rank == 0 else [(torch.ones(2), None)] * 2:
        total.add(tensor, index)
    with pytest.raises(allfold.Error, match=f"rank 0.*{words}"):
        total.all_reduce()
    for index in total.mine:
        total.add(torch.ones(2), index)
    assert total.all_reduce().eq(2 * size).all()


@pytest.mark.parametrize("overlap", [False, True])
def test_gradients_are_summed_over_shards(overlap):
    shards = 5
    weight = torch.ones(2, 3).t().requires_grad_()
    narrow = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    rare, unused = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    gradients = allfold.GradientSum(
        [weight, narrow, rare, unused, torch.ones(1)], shards, overlap=overlap
    )
    factors = [sample(shard, (3, 2)) for shard in range(shards)]
    for _ in range(2):
        for shard in gradients:
            loss = (weight * factors[shard]).sum() + narrow.sum()
            (loss + rare.sum() if shard == 3 else loss).backward()
        gradients.all_reduce()
        assert same_bits(weight.grad, reduced("SUM", factors))
        assert weight.grad.stride() == weight.stride()
        assert (narrow.grad.tolist(), rare.grad.tolist()) == ([shards] * 4, [1, 1])
        assert unused.grad is None


@pytest.mark.parametrize("per_rank", [1, 2, 3])
def test_large_gradients_may_be_accumulated_changed_and_kept(size, per_rank):
    shards = per_rank * size
    weight, replaced = (torch.ones(300, 200, requires_grad=True) for _ in range(2))
    gradients = allfold.GradientSum([weight, replaced], shards)
    factors = [sample(shard, weight.shape) for shard in range(shards + 3)]
    kept = []
    for step in range(3):
        for shard in gradients:
            for _ in range(2):
                ((weight + replaced) * factors[step + shard]).sum().backward()
            weight.grad.clamp_(-1, 1)
            replaced.grad = replaced.grad.flip(0)
        gradients.all_reduce()
        doubled = [2 * factor for factor in factors[step : step + shards]]
        assert same_bits(weight.grad, reduced("SUM", [each.clamp(-1, 1) for each in doubled]))
        assert same_bits(replaced.grad, reduced("SUM", [each.flip(0) for each in doubled]))
        kept.append((weight.grad, weight.grad.clone()))
    assert all(same_bits(gradient, copy) for gradient, copy in kept)


def test_the_gradients_keep_their_memory_and_an_unfinished_step_leaves_nothing(size):
    weight = torch.ones(300, 200, requires_grad=True)
    gradients = allfold.GradientSum([weight], 2 * size)
    places, others = set(), []
    for step in range(4):
        for _ in gradients:
            weight.sum().backward()
        if step != 1:
            gradients.all_reduce()
            assert weight.grad.eq(2 * size).all()
            places.add(weight.grad.data_ptr())
            weight.grad = None
            others.append(torch.empty(weight.numel() + 1))  # Takes any memory that was freed.
    assert len(places) == 1


@pytest.mark.parametrize("shards", [2, *(pytest.param(n, marks=pytest.mark.full) for n in (3, 7))])
def test_overlap_starts_sums_within_the_backward_pass_and_keeps_the_bits(group, shards):
    first, rare, last = (torch.ones(1 << 21, requires_grad=True) for _ in range(3))
    gradients = allfold.GradientSum([first, rare, last], shards, group, overlap=True)
    factors = [sample(shard, first.shape) for shard in range(shards)]
    backend = group._get_backend(torch.device("cpu"))
    calls = []  # The group's, when the backward pass gets to the first layer.
    first.register_hook(lambda _: calls.append(backend._get_sequence_number_for_group()))
    for _ in range(2):
        before = backend._get_sequence_number_for_group()
        for shard in gradients:
            hidden = first * rare if shard == 0 else first + 0
            (hidden * last * factors[shard]).sum().backward()
        dist.barrier(group)  # It comes after all the sums, on every rank.
        gradients.all_reduce()
        assert not calls or calls[-1] > before
        assert same_bits(first.grad, reduced("SUM", factors))
        assert same_bits(last.grad, first.grad)
        assert same_bits(
            rare.grad, reduced("SUM", [factors[0]] + [0 * first.detach()] * (shards - 1))
        )


def test_overlap_refuses_a_second_backward_pass(size):
    weight = torch.ones(1 << 16, requires_grad=True)
    gradients = allfold.GradientSum([weight], size, overlap=True)

    def step(passes):
        for _ in gradients:
            for _ in range(passes):
                weight.sum().backward()
        gradients.all_reduce()

    with pytest.raises(RuntimeError, match="one backward pass"):
        step(2)
    step(1)
    assert weight.grad.eq(size).all()


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="no grad_dtype in torch")
def test_gradients_are_summed_in_their_own_dtype():
    weight, plain, unused = (
        torch.ones(2, 3, dtype=torch.bfloat16).t().requires_grad_() for _ in range(3)
    )
    weight.grad_dtype = unused.grad_dtype = torch.float32
    gradients = allfold.GradientSum([unused, weight, plain], 2)
    for shard in gradients:
        ((weight + plain).sum() * 2.0 ** (-12 * shard)).backward()
    gradients.all_reduce()
    assert same_bits(weight.grad, torch.full((3, 2), 1 + 2.0**-12))
    assert same_bits(plain.grad, torch.ones(3, 2, dtype=torch.bfloat16))
    assert unused.grad is None
