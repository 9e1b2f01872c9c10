"""The Python side of torch.ops.allfold: how it is called, and what torch.compile needs to know."""

from typing import Any

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._subclasses.functional_tensor import FunctionalTensorMode

from . import _native


def _all_reduce_(tensor: torch.Tensor, op: str = "sum", group: str | None = None) -> torch.Tensor:
    return tensor


def _all_reduce(tensor: torch.Tensor, op: str = "sum", group: str | None = None) -> torch.Tensor:
    return tensor.new_empty(tensor.shape)


def _all_gather(tensor: torch.Tensor, group_size: int, group: str | None = None) -> torch.Tensor:
    rows, *rest = tensor.shape or (1,)
    return tensor.new_empty([rows * group_size, *rest])


def _reduce_scatter(
    tensor: torch.Tensor, group_size: int, op: str = "sum", group: str | None = None
) -> torch.Tensor:
    rows, *rest = tensor.shape or (1,)
    return tensor.new_empty([rows // group_size, *rest])


def _shard_sum(parts: torch.Tensor, shards: int, group: str | None = None) -> torch.Tensor:
    return parts.new_empty(parts.shape[1:])


torch.library.register_fake("allfold::all_reduce_", _all_reduce_)
torch.library.register_fake("allfold::all_reduce", _all_reduce)
torch.library.register_fake("allfold::all_gather", _all_gather)
torch.library.register_fake("allfold::reduce_scatter", _reduce_scatter)
torch.library.register_fake("allfold::shard_sum", _shard_sum)


def _without_mutation(
    mode: FunctionalTensorMode, operator: Any, types: Any, args: Any, kwargs: dict[str, Any]
) -> torch.Tensor:
    tensor: torch.Tensor = args[0]
    with mode:
        return tensor.copy_(torch.ops.allfold.all_reduce(*args, **kwargs))


# The ranks' graphs may differ, so a compiler must not reorder, merge or drop a call. Torch can keep
# the order only of operators that mutate nothing, so all_reduce_ is traced as all_reduce and a
# copy.
torch.library.register_torch_dispatch(
    "allfold::all_reduce_", FunctionalTensorMode, _without_mutation
)
for _name in "all_reduce", "all_gather", "reduce_scatter", "shard_sum":
    _register_effectful_op(getattr(torch.ops.allfold, _name).default, _EffectType.ORDERED)
# Without this, torch 2.7's Inductor drops a call whose result is unused.
torch.fx.node.has_side_effect(torch.ops.higher_order.with_effects)

_in_place = torch.ops.allfold.all_reduce_
_in_place._op = _native.unboxed_all_reduce(_in_place._op)
torch.jit._builtins._register_builtin(_in_place._op, "allfold::all_reduce_")  # For TorchScript.
