"""A collective that overwrites a tensor which autograd has saved."""

import pytest
import torch
import torch.distributed as dist


def ones(*shape):
    return torch.ones(dist.get_world_size(), *shape)


def at_root(tensors):
    return list(tensors) if dist.get_rank() == 0 else None


# Each writes to its first argument, which has a row of two for each rank.
CALLS = {
    "all_reduce": lambda out, **k: dist.all_reduce(out, **k),
    "all_reduce avg": lambda out, **k: dist.all_reduce(out, dist.ReduceOp.AVG, **k),
    "all_reduce_coalesced": lambda out, **k: dist.all_reduce_coalesced([out], **k),
    "reduce": lambda out, **k: dist.reduce(out, 0, **k),
    "broadcast": lambda out, **k: dist.broadcast(out, 0, **k),
    "all_gather": lambda out, **k: dist.all_gather(list(out), torch.ones(2), **k),
    "all_gather_into_tensor": lambda out, **k: dist.all_gather_into_tensor(
        out, torch.ones(1, 2), **k
    ),
    "reduce_scatter": lambda out, **k: dist.reduce_scatter(out[0], list(ones(2)), **k),
    "reduce_scatter_tensor": lambda out, **k: dist.reduce_scatter_tensor(out[:1], ones(2), **k),
    "gather": lambda out, **k: dist.gather(torch.ones(2), at_root(out), 0, **k),
    "scatter": lambda out, **k: dist.scatter(out[0], at_root(ones(2)), 0, **k),
    "all_to_all": lambda out, **k: dist.all_to_all(list(out), list(ones(2)), **k),
    "all_to_all_single": lambda out, **k: dist.all_to_all_single(out, ones(2), **k),
}


def autograd_refuses(overwrite):
    saved = ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    overwrite(saved)
    try:
        loss.backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return True
    return False


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older gloo lacks some of the calls")
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CALLS)
def test_it_is_an_error_wherever_it_is_with_gloo(call, gloo, name):
    expected = autograd_refuses(lambda saved: CALLS[name](saved, group=gloo))
    assert autograd_refuses(lambda saved: call(CALLS[name], saved)) == expected


def test_all_gather_is_an_error(call):
    assert autograd_refuses(lambda saved: call(CALLS["all_gather"], saved))


def test_an_inference_tensor_has_no_version_to_change(call, size):
    with torch.inference_mode():
        output = torch.zeros(size, 2)
    call(CALLS["all_gather_into_tensor"], output)
    assert output.eq(1).all()
