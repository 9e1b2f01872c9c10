"""all_reduce of sparse COO tensors."""

import pytest
import torch
import torch.distributed as dist
from reference import same_bits
from torch.nn.parallel import DistributedDataParallel

import allfold

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def sparse_of(rank, shape=(40, 3), sparse_dim=1, dtype=torch.float32, stored=30):
    """Indices repeat, within a rank and between ranks. Rank 1 has none."""
    random = torch.Generator().manual_seed(rank)
    stored = 0 if rank == 1 else stored
    indices = torch.empty(sparse_dim, stored, dtype=torch.int64)
    for row, length in zip(indices, shape, strict=False):
        row.random_(length, generator=random)
    values = torch.randn(stored, *shape[sparse_dim:], generator=random) * 9
    return torch.sparse_coo_tensor(indices, values.to(dtype), shape)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"stored": 0},
        {"shape": (5000, 64), "stored": 3000},
        {"shape": (4, 5, 6), "sparse_dim": 3},
        {"shape": (4, 5, 2, 3), "sparse_dim": 2, "dtype": torch.bfloat16},
        {"shape": (3,), "sparse_dim": 0, "dtype": torch.float64},
        {"shape": (7, 0)},
        {"dtype": torch.int64},
        {"shape": (3, 40), "dtype": torch.float16},
        {"shape": (1 << 20,), "stored": 5000},
    ],
    ids=str,
)
def test_it_has_the_bits_of_the_dense_call(call, rank, form):
    for op in dist.ReduceOp.SUM, dist.ReduceOp.AVG, dist.ReduceOp.MIN:
        sparse = sparse_of(rank, **form)
        dense = sparse.to_dense()
        call(dist.all_reduce, sparse, op)
        call(dist.all_reduce, dense, op)
        assert same_bits(sparse.to_dense(), dense)
        torch.sparse_coo_tensor(
            sparse.indices(),
            sparse.values(),
            sparse.shape,
            is_coalesced=True,
            check_invariants=True,
        )


def test_a_complex_tensor_gets_its_sum_or_an_error(group, rank):
    sparse = sparse_of(rank, dtype=torch.complex64) * 1j
    dense = sparse.to_dense()
    try:
        torch.view_as_real(sparse)
    except NotImplementedError:
        pytest.skip("this torch cannot pass on a complex sparse tensor")
    dist.all_reduce(sparse, group=group)
    dist.all_reduce(dense, group=group)
    assert sparse.to_dense().equal(dense)
    with torch.inference_mode():
        sparse = sparse_of(0, dtype=torch.complex64)
        with pytest.raises(allfold.Error, match="inference mode"):
            dist.all_reduce(sparse, group=group)
        dist.all_reduce(torch.view_as_real(sparse).clone(), group=group)


def test_it_stores_only_the_rows_that_some_rank_has(group, rank, size):
    tensor = torch.sparse_coo_tensor([[7, 2**40 + rank]], [1.0, 2.0], [2**41])
    future = dist.all_reduce(tensor, group=group, async_op=True).get_future()
    for result in future.wait()[0], tensor:
        assert result.indices().tolist() == [[7, *range(2**40, 2**40 + size)]]
        assert result.values().tolist() == [size] + [2] * size


@pytest.mark.parametrize(
    ("odd", "code", "words"),
    [
        (lambda: sparse_of(0, (41, 3)), "mismatch", "shape of a sparse tensor"),
        (lambda: sparse_of(0, sparse_dim=2), "mismatch", "shape of a sparse tensor"),
        (lambda: sparse_of(0, dtype=torch.float64), "mismatch", "float64"),
        (lambda: torch.ones(40, 3), "mismatch", "ranks disagree"),
        (
            lambda: torch.sparse_coo_tensor([[40]], torch.ones(1, 3), (40, 3)),
            "invalid_argument",
            "index 40",
        ),
    ],
)
def test_a_fault_is_an_error_on_all_ranks_and_writes_nothing(group, rank, size, odd, code, words):
    if size == 1:
        pytest.skip("one rank agrees with itself")
    tensor = odd() if rank == 1 else sparse_of(rank)
    with pytest.raises(allfold.Error, match=words) as caught:
        dist.all_reduce(tensor, group=group)
    assert caught.value.code == code
    if rank != 1:
        assert tensor._values().equal(sparse_of(rank)._values())
    dist.barrier(group)


def test_ddp_trains_a_sparse_embedding_as_a_dense_one(group, rank):
    weights = []
    for sparse in True, False:
        torch.manual_seed(0)
        layers = torch.nn.Embedding(50, 4, sparse=sparse), torch.nn.Linear(4, 1)
        model = DistributedDataParallel(torch.nn.Sequential(*layers), process_group=group)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            model(torch.tensor([step, 10 + rank, 20 + step * rank])).square().sum().backward()
            assert layers[0].weight.grad.is_sparse == sparse
            optimizer.step()
        weights.append(layers[0].weight)
    torch.testing.assert_close(*weights)
