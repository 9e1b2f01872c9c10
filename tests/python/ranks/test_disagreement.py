"""Ranks that disagree, or of which one has a bad argument: all raise, and can go on."""

import pytest
import torch
import torch.distributed as dist

import allfold

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # Names that torch has changed.
SUM, MAX = dist.ReduceOp.SUM, dist.ReduceOp.MAX


def freed():
    tensor = torch.ones(8)
    tensor.untyped_storage().resize_(0)
    return tensor


def with_root_tensor(collective, options, tensor, index, group, async_op=False):
    options.rootTensor = index
    if hasattr(options, "asyncOp"):  # Not every kind in torch 2.7.
        options.asyncOp = async_op
    work = getattr(group, collective)([tensor], options)
    return work if async_op else work.wait()


def gather_parts(tensor, parts, group, async_op=False):
    options = dist.distributed_c10d.AllgatherOptions()
    options.asyncOp = async_op
    outputs = list(tensor[: parts * group.size()].view(parts, group.size()))
    return group.allgather_into_tensor_coalesced(outputs, [torch.zeros(1)] * parts, options)


# The last rank is the odd one. `t` is 2^20 ones.
CASES = {
    "type: rank 0 has float32, rank . has int32": lambda t, odd, **k: dist.all_reduce(
        t.view(torch.int32) if odd else t, **k
    ),
    "operation: rank 0 has sum, rank . has max": lambda t, odd, **k: dist.all_reduce(
        t, MAX if odd else SUM, **k
    ),
    "count: rank 0 has 1048576, rank . has 8": lambda t, odd, **k: dist.all_reduce(
        t[:8] if odd else t, **k
    ),
    "count: rank 0 has 64, rank . has 0": lambda t, odd, **k: dist.all_reduce(
        t[: 0 if odd else 64], **k
    ),
    "root: rank 0 has 0, rank . has 1": lambda t, odd, **k: dist.reduce(t, int(odd), **k),
    "collective: rank 0 has allreduce, rank . has barrier": lambda t, odd, **k: (
        dist.barrier(**k) if odd else dist.all_reduce(t, **k)
    ),
    "on rank .*overlap": lambda t, odd, **k: dist.all_reduce(
        t[:1].expand(8) if odd else t[:8], **k
    ),
    "on rank .*storage has been freed": lambda t, odd, **k: dist.all_reduce(
        freed() if odd else t[:8], **k
    ),
    "on rank .*the other needs": lambda t, odd, **k: dist.all_gather_into_tensor(
        t[: 4 * dist.get_world_size() + odd], torch.zeros(4), **k
    ),
    "on rank .*differ in dtype": lambda t, odd, **k: dist.reduce_scatter_tensor(
        t[:1], torch.zeros(dist.get_world_size(), dtype=torch.int32 if odd else t.dtype), **k
    ),
    "on rank .*the list has": lambda t, odd, **k: dist.all_gather(
        list(t[: dist.get_world_size() + odd]), torch.zeros(()), **k
    ),
    "on rank .*output's elements overlap": lambda t, odd, **k: dist.all_gather(
        [t[:1].expand(2) if odd else t[:2]] * dist.get_world_size(), torch.zeros(2), **k
    ),
    "on rank .*split sizes add up": lambda t, odd, **k: dist.all_to_all_single(
        t[:60], torch.zeros(60), None, [1] * dist.get_world_size() if odd else None, **k
    ),
    "on rank .*invalid tensor size": lambda t, odd, **k: dist.gather(
        t[:2],
        list(t[:30].view(-1, 3)[: k["group"].size()]) if odd else None,
        k["group"].size() - 1,
        **k,
    ),
    "on rank .*rootTensor is 1": lambda t, odd, **k: with_root_tensor(
        "broadcast", dist.BroadcastOptions(), t, int(odd), **k
    ),
    "on rank .*rootTensor is -1": lambda t, odd, **k: with_root_tensor(
        "reduce", dist.ReduceOptions(), t, -int(odd), **k
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_all_raise_and_nothing_is_written(group, rank, size, message):
    tensor = torch.ones(1 << 20)
    with pytest.raises(allfold.Error, match=message) as raised:
        CASES[message](tensor, rank == size - 1, group=group)
    assert isinstance(raised.value, dist.DistBackendError)
    assert raised.value.code == ("invalid_argument" if "on rank" in message else "mismatch")
    assert raised.value.rank == size - 1

    if "on rank" in message and rank == size - 1:  # It need not wait to know.
        with pytest.raises(allfold.Error, match=message):
            CASES[message](tensor, True, group=group, async_op=True)
    else:
        work = CASES[message](tensor, rank == size - 1, group=group, async_op=True)
        with pytest.raises(allfold.Error, match=message):
            work.wait()
        with pytest.raises(RuntimeError, match=message):
            work.get_future().wait()

    dist.all_reduce(tensor, group=group)
    assert tensor.eq(size).all()


def assert_in_step(group):
    tensor = torch.ones(3)
    dist.all_reduce(tensor, group=group)
    assert tensor.eq(group.size()).all()


@pytest.mark.parametrize("fewer", [1, 2])
def test_ranks_disagree_on_the_number_of_coalesced_calls(group, rank, fewer):
    tensor = torch.ones(100)
    with pytest.raises(allfold.Error, match="disagree") as raised:
        gather_parts(tensor, fewer if rank == 0 else 3, group).wait()
    assert raised.value.code == "mismatch"
    assert tensor.eq(1).all()
    assert_in_step(group)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [((-4,), ValueError), ((2**64,), ValueError), ((4.0,), TypeError), ((4, "int8"), TypeError)],
)
def test_all_hear_of_a_bad_shared_tensor(group, rank, arguments, kind):
    with pytest.raises(kind if rank == 1 else allfold.Error) as raised:
        allfold.shared_zeros(*(arguments if rank == 1 else [4]), group=group)
    assert rank == 1 or (raised.value.code, raised.value.rank) == ("invalid_argument", 1)
    assert_in_step(group)


def test_ranks_go_on_if_the_gloo_backend_refuses_all(group):
    for _ in range(2):
        with pytest.raises(RuntimeError, match="invalid tensor size"):
            group.allreduce([torch.ones(1), torch.ones(2)])
    assert_in_step(group)


def test_ranks_disagree_on_a_split(group, rank, size):
    output = torch.zeros(size + (rank == 0))
    expected = [1 + (rank == 0 and other == 1) for other in range(size)]
    with pytest.raises(allfold.Error, match="rank 1 sends 1 to rank 0, which expects 2"):
        dist.all_to_all_single(output, torch.ones(size), expected, [1] * size, group)
    assert not output.any()
    assert_in_step(group)


def test_settings_are_checked_on_creation(rank, monkeypatch):
    monkeypatch.setenv("ALLFOLD_MODE", "relaxed" if rank == 1 else "exact")
    with pytest.raises(allfold.Error, match="mode: rank 0 has exact, rank 1 has relaxed"):
        dist.new_group()
    monkeypatch.setenv("ALLFOLD_MODE", "fast" if rank == 1 else "exact")
    with pytest.raises(allfold.Error, match=r"on rank 1, ALLFOLD_MODE is 'fast'.*exact, relaxed"):
        dist.new_group()
