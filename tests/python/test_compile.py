"""The operators, functional collectives and DTensor, eager and under torch.compile."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from processes import run_ranks
from reference import same_bits, sample, total
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

ops = torch.ops.allfold


@pytest.fixture
def run(tmp_path, tmp_path_factory):
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "inductor")}

    def run(scenario, *arguments, size=2):
        assert run_ranks(scenario, size, tmp_path, lambda rank: cache, *arguments) == [0] * size

    return run


def opcheck(job):
    job.connect()
    name = dist.new_group().group_name
    for tensor in sample(job.rank, (4, 3)), sample(job.rank, (3, 4), torch.bfloat16).t():
        for operator in ops.all_reduce_, ops.all_reduce:
            torch.library.opcheck(operator, (tensor,))
            torch.library.opcheck(operator, (tensor, "max"), {"group": name})
        for operator in ops.all_gather, ops.reduce_scatter:
            torch.library.opcheck(operator, (tensor, job.size))
            torch.library.opcheck(operator, (tensor, job.size), {"group": name})
        torch.library.opcheck(ops.shard_sum, (tensor, len(tensor) * job.size))
        torch.library.opcheck(ops.shard_sum, (tensor[job.rank :], 7), {"group": name})


def test_the_operators_pass_opcheck(run):
    run(opcheck)


def compiled_operators(job, backend):
    job.connect()

    def step(tensor):
        doubled = tensor * 2
        ops.all_reduce_(doubled)
        ops.all_reduce_(tensor)
        part = ops.reduce_scatter(ops.all_reduce(tensor, "max"), job.size, "min")
        # The first of the shards is the only one that is not zero.
        shards = torch.stack([doubled * (job.rank == 0), doubled * 0])
        return ops.shard_sum(shards, 2 * job.size), ops.all_gather(part, job.size)

    expected = total(job.size, (6, 5))
    for mode in torch.enable_grad, torch.inference_mode:
        with mode():
            tensor = sample(job.rank, (6, 5))
            doubled, gathered = torch.compile(step, fullgraph=True, backend=backend)(tensor)
        assert same_bits(doubled, expected * 2)
        assert same_bits(tensor, expected)
        assert same_bits(gathered, expected)

    # The ranks use the results differently, and rank 0 not at all.
    def uneven(first, second):
        a, b, c = ops.all_reduce(first), ops.all_reduce_(second + 0), ops.all_reduce(first)
        return first if job.rank == 0 else torch.stack([c, b, a])

    result = torch.compile(uneven, fullgraph=True, backend=backend)(*torch.tensor([1.0, 10.0]))
    assert job.rank == 0 or result.tolist() == [job.size, 10 * job.size, job.size]
    assert ops.all_reduce(torch.tensor(100)).item() == 100 * job.size


# The two sizes share the compiler's cache, which must not mix up their shapes.
@pytest.mark.parametrize(
    ("backend", "size"),
    [("aot_eager", 2), *(pytest.param("inductor", n, marks=pytest.mark.full) for n in (2, 3))],
)
def test_the_operators_compile_and_keep_their_order(run, backend, size):
    run(compiled_operators, backend, size=size)


def recompiling_alone(job, backend):
    """Torch computes with constants while it traces."""
    job.connect()

    @torch.compile(fullgraph=True, backend=backend, dynamic=False)
    def step(tensor):
        one = torch.tensor([1.0])
        total = ops.all_reduce(one) + ops.all_reduce_(torch.tensor([1.0]))
        return tensor.sum() + total + ops.all_gather(one, job.size).sum()

    for count in 1, 1 + job.rank:
        assert step(torch.zeros(count)).item() == 3 * job.size
    assert ops.all_reduce(torch.tensor(100)).item() == 100 * job.size


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_tracing_makes_no_call(run, backend):
    run(recompiling_alone, backend)


def functional_collectives(job):
    job.connect()
    world, rank = dist.group.WORLD, job.rank

    def collectives(tensor):
        return (
            functional.all_reduce(tensor, "sum", world) * 1,
            functional.all_gather_tensor(tensor, 0, world) * 1,
            functional.reduce_scatter_tensor(tensor, "sum", 0, world) * 1,
            functional.all_to_all_single(tensor, None, None, world) * 1,
            functional.broadcast(tensor, 1, world) * 1,
        )

    inputs, summed = [sample(other, (4, 3)) for other in range(2)], total(2, (4, 3))
    exchanged = torch.cat([tensor.chunk(2)[rank] for tensor in inputs])
    expected = summed, torch.cat(inputs), summed.chunk(2)[rank], exchanged, inputs[1]

    mesh = init_device_mesh("cpu", (2,))
    x, up, down = sample(1, (4, 6)), sample(2, (6, 8)), sample(3, (8, 6))
    placements = (x, Replicate()), (up, Shard(1)), (down, Shard(0))
    sharded = [distribute_tensor(tensor, mesh, [placement]) for tensor, placement in placements]

    def mlp(x, up, down):
        return ((x @ up).relu() @ down).redistribute(mesh, [Replicate()]).to_local()

    for prepare in lambda function: function, torch.compile(fullgraph=True):
        results = prepare(collectives)(inputs[rank])
        assert all(same_bits(a, b) for a, b in zip(results, expected, strict=True))
        torch.testing.assert_close(prepare(mlp)(*sharded), (x @ up).relu() @ down)
    assert sharded[1].redistribute(mesh, [Shard(0)]).to_local().equal(up.chunk(2)[rank])


def test_functional_collectives_and_dtensor(run):
    run(functional_collectives)
