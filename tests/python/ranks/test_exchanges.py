"""The collectives that give each rank other elements: all_to_all, gather, scatter, uneven ones."""

import pytest
import torch
import torch.distributed as dist
from reference import same_bits, sample

import allfold

counts = pytest.mark.parametrize("count", [0, 5, 3_000, 140_001])


def block(sender, receiver, count, dtype=torch.float32):
    return sample(100 * sender + receiver, count, dtype)


def uneven(sender, receiver, count):
    return (sender + 2 * receiver + 1) % 3 * count


def scattered(tensors):
    """Copies that lie in no order, one of them with gaps."""
    copies = [tensor.clone() for tensor in reversed(tensors)][::-1]
    copies[0] = torch.stack([tensors[0]] * 2, dim=-1)[..., 0]
    return copies


def assert_all_same(tensors, expected):
    assert all(same_bits(a, b) for a, b in zip(tensors, expected, strict=True))


@counts
def test_all_to_all_single(call, rank, size, count):
    source = torch.stack([block(rank, other, count) for other in range(size)])
    expected = torch.stack([block(other, rank, count) for other in range(size)])
    for output in torch.empty(size, count), torch.empty(count, size).t(), source:
        call(dist.all_to_all_single, output, source)
        assert same_bits(output, expected)


def test_no_split_cuts_through_a_row(call, size):
    cut, flat = torch.zeros(size + 1, size), torch.zeros((size + 1) * size)
    for collective, output, source in [
        (dist.all_to_all_single, cut, cut.clone()),
        (dist.all_to_all_single, cut, flat),
        (dist.all_to_all_single, flat, cut),
        (dist.all_gather_into_tensor, cut, flat[: size + 1]),
        (dist.reduce_scatter_tensor, flat[: size + 1], cut),
    ]:
        with pytest.raises(allfold.Error, match="rows do not divide equally"):
            call(collective, output, source)


@pytest.mark.parametrize("async_ops", [False, True])
def test_calls_coalesced_with_a_device(group, rank, size, async_ops):
    def coalescing():
        return dist._coalescing_manager(group, torch.device("cpu"), async_ops)

    tensors = [torch.ones(3), torch.ones(1 << 18)]
    with coalescing() as sums:
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)
    sums.wait()
    assert all(tensor.eq(size).all() for tensor in tensors)

    sent, received = torch.full((1 << 18,), rank), torch.empty(1 << 18, dtype=torch.int64)
    with coalescing() as messages:
        dist.isend(sent, (rank + 1) % size, group)
        dist.irecv(received, (rank - 1) % size, group)
        dist.broadcast(tensors[1].fill_(rank), 1, group, async_op=True)
    messages.wait()
    messages.wait()
    assert received.eq((rank - 1) % size).all()
    assert tensors[1].eq(1).all()


def test_only_some_ranks_need_give_equal_splits(call, rank, size):
    output, splits = torch.empty(size), [1] * size if rank == 0 else None
    call(dist.all_to_all_single, output, torch.arange(size) + 10.0 * rank, splits, splits)
    assert output.tolist() == [10 * other + rank for other in range(size)]


@counts
def test_all_to_all_single_with_splits(call, rank, size, count):
    sent = [block(rank, other, (uneven(rank, other, count), 2)) for other in range(size)]
    expected = [block(other, rank, (uneven(other, rank, count), 2)) for other in range(size)]
    output = torch.empty(sum(map(len, expected)), 2)
    splits = [list(map(len, blocks)) for blocks in (expected, sent)]
    call(dist.all_to_all_single, output, torch.cat(sent), *splits)
    assert same_bits(output, torch.cat(expected))


@counts
@pytest.mark.parametrize("dtype", [torch.uint8, torch.complex128], ids=str)
def test_all_to_all_of_lists(call, rank, size, count, dtype):
    sent = [block(rank, other, uneven(rank, other, count), dtype) for other in range(size)]
    expected = [block(other, rank, uneven(other, rank, count), dtype) for other in range(size)]
    outputs = scattered([torch.zeros_like(tensor) for tensor in expected])
    call(dist.all_to_all, outputs, scattered(sent))
    assert_all_same(outputs, expected)


@counts
def test_all_to_all_of_a_list_in_place(call, rank, size, count):
    tensors = [block(rank, other, count) for other in range(size)]
    call(dist.all_to_all, tensors, tensors)
    assert_all_same(tensors, [block(other, rank, count) for other in range(size)])


@counts
def test_gather(call, rank, size, count):
    expected = [sample(other, count) for other in range(size)]
    for root in 0, size - 1:
        outputs = scattered([torch.zeros(count)] * size) if rank == root else None
        call(dist.gather, expected[rank], outputs, root)
        if rank == root:
            assert_all_same(outputs, expected)
    outputs = [sample(rank, count) for _ in range(size)]
    call(dist.gather, outputs[rank], outputs if rank == 1 else None, 1)  # In place.
    assert_all_same(outputs, expected if rank == 1 else [expected[rank]] * size)


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this torch has no gather_single")
@counts
def test_gather_into_one_tensor(call, rank, size, count):
    output = torch.zeros(size * count) if rank == 1 else None
    call(dist.gather_single, sample(rank, count), output, 1)
    assert rank != 1 or same_bits(output, torch.cat([sample(r, count) for r in range(size)]))


@counts
def test_scatter(call, rank, size, count):
    blocks = [sample(other, count) for other in range(size)]
    for root in 0, size - 1:
        output = torch.zeros(count, 1 + root)[:, 0]
        call(dist.scatter, output, scattered(blocks) if rank == root else None, root)
        assert same_bits(output, blocks[rank])
    output = blocks[0] if rank == 1 else torch.zeros(count)  # Over another rank's block.
    call(dist.scatter, output, blocks if rank == 1 else None, 1)
    assert same_bits(output, sample(rank, count))


@counts
def test_uneven_all_gather(call, rank, size, count):
    expected = [sample(other, uneven(other, 0, count) + other) for other in range(size)]
    outputs = scattered([torch.zeros_like(tensor) for tensor in expected])
    call(dist.all_gather, outputs, expected[rank])
    assert_all_same(outputs, expected)


def test_objects(group, rank, size):
    gathered = [None] * size if rank == 0 else None
    dist.gather_object("x" * rank, gathered, 0, group)
    assert rank != 0 or gathered == ["x" * other for other in range(size)]
    received = [None]
    dist.scatter_object_list(received, gathered, 0, group)
    assert received == ["x" * rank]
