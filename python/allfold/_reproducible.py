"""Sums whose bits do not depend on the number of ranks."""

import operator

import torch
import torch.distributed as dist

from . import _native
from ._groups import backend_of


def exact_sum(tensor: torch.Tensor, group: dist.ProcessGroup | None = None) -> float:
    """The sum of all elements of all ranks' tensors, rounded once from its true value.

    Collective. The tensors may differ in shape, and may be empty.
    """
    return backend_of(group).exact_sum(tensor)


def make_fold(backend: _native.Backend, like: torch.Tensor, shards: int) -> _native.ShardFold:
    if not 0 < operator.index(shards) < 2**63:
        raise ValueError(f"allfold: there cannot be {shards} shards")
    return _native.ShardFold(backend, like, operator.index(shards))


class ShardSum:
    """Sums a fixed number of tensors, with the bits of an all_reduce in which rank i held shard i.

    `like` gives the shards' shape and dtype, and the result's device. The attribute `mine` is the
    range of shards that this rank must add.
    """

    def __init__(self, like: torch.Tensor, shards: int, group: dist.ProcessGroup | None = None):
        self._fold = make_fold(backend_of(group), like, shards)
        self._device = like.device
        self.mine = range(*self._fold.own())

    def add(self, tensor: torch.Tensor, index: int | None = None) -> None:
        """Adds the next shard of `mine`. If `index` is given, it must be that shard's number.

        The tensor may be changed afterwards. If an argument is wrong, all_reduce raises.
        """
        shard = self._fold.next() if index is None else operator.index(index)
        if not isinstance(tensor, torch.Tensor):
            self._fold.reject(f"shard {shard} is a {type(tensor).__name__}, not a tensor")
        elif not 0 <= shard < 2**63:
            self._fold.reject(f"there is no shard {shard}")
        else:
            # Drops the reference to the argument. If that was a temporary, the fold becomes the
            # only owner of its memory, and can keep it instead of a copy.
            tensor = tensor.detach()
            self._fold.add(tensor, shard, False)

    def all_reduce(self) -> torch.Tensor:
        """The sum of all shards, as a new tensor. Collective. The next sum starts afterwards."""
        return self._fold.all_reduce().to(self._device)
