"""Sums whose bits do not depend on the number of ranks."""

import operator
from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist

from . import _native
from ._groups import backend_of


def exact_sum(tensor: torch.Tensor, group: dist.ProcessGroup | None = None) -> float:
    """The sum of all elements of all ranks' tensors, rounded once from its true value.

    Collective. The tensors may differ in shape, and may be empty.
    """
    return backend_of(group).exact_sum(tensor)


class ShardSum:
    """Sums a fixed number of tensors, with the bits of an all_reduce in which rank i held shard i.

    `like` gives their shape and dtype, and the result's device. `mine` is this rank's shards.
    """

    def __init__(self, like: torch.Tensor, shards: int, group: dist.ProcessGroup | None = None):
        if not 0 < operator.index(shards) < 2**63:
            raise ValueError(f"allfold: there cannot be {shards} shards")
        self._fold = _native.ShardFold(backend_of(group), like, operator.index(shards))
        self._device = like.device
        self.mine = range(*self._fold.own())

    def add(self, tensor: torch.Tensor, index: int | None = None) -> None:
        """Takes the next shard of `mine`, and checks that against `index` if it is given.

        The tensor may be changed afterwards. If an argument is wrong, all_reduce raises.
        """
        shard = self._fold.next() if index is None else operator.index(index)
        if not isinstance(tensor, torch.Tensor):
            self._fold.reject(f"shard {shard} is a {type(tensor).__name__}, not a tensor")
        elif not 0 <= shard < 2**63:
            self._fold.reject(f"there is no shard {shard}")
        else:
            tensor = tensor.detach()  # Lets go of a temporary, whose memory can then be kept.
            self._fold.add(tensor, shard)

    def all_reduce(self) -> torch.Tensor:
        """The sum of all shards, as a new tensor. Collective. The next sum starts afterwards."""
        return self._fold.all_reduce().to(self._device)


class GradientSum:
    """Gradient accumulation over a fixed number of shards, in the place of DDP.

    Iterating gives this rank's shards. The gradients are cleared before each, and taken after it.
    """

    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        shards: int,
        group: dist.ProcessGroup | None = None,
    ):
        self._buckets: dict[tuple[torch.dtype, torch.device], list[torch.Tensor]] = {}
        for parameter in parameters:
            if parameter.requires_grad:
                kind = _gradient_dtype(parameter), parameter.device
                self._buckets.setdefault(kind, []).append(parameter)
        if not self._buckets:
            raise ValueError("allfold: no parameter requires a gradient")
        self._shards = shards
        self._group = group
        self._start()

    def __iter__(self) -> Iterator[int]:
        self._start()  # Each time, since the group may have lost ranks.
        for index in self._sums[0].mine:
            for bucket in self._buckets.values():
                for parameter in bucket:
                    parameter.grad = None
            yield index
            for bucket, total in zip(self._buckets.values(), self._sums, strict=True):
                total.add(_flatten(bucket))

    def all_reduce(self) -> None:
        """Sets each `grad` to the sum over all shards, or to None if none used it. Collective."""
        results = [total.all_reduce() for total in self._sums]
        for bucket, result in zip(self._buckets.values(), results, strict=True):
            *gradients, uses = result.split_with_sizes([*(p.numel() for p in bucket), len(bucket)])
            for parameter, gradient, used in zip(bucket, gradients, uses.tolist(), strict=True):
                parameter.grad = _laid_out_like(parameter, gradient) if used else None

    def _start(self) -> None:
        self._sums = []
        for (dtype, device), bucket in self._buckets.items():
            count = sum(parameter.numel() + 1 for parameter in bucket)
            like = torch.empty(1, dtype=dtype, device=device).expand(count)
            self._sums.append(ShardSum(like, self._shards, self._group))


def _gradient_dtype(parameter: torch.Tensor) -> torch.dtype:
    """A `grad_dtype` of None allows any, and older versions of torch have none."""
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def _flatten(bucket: list[torch.Tensor]) -> torch.Tensor:
    """The gradients, and then a 1 for each that is there."""
    dtype = _gradient_dtype(bucket[0])
    gradients = [
        p.new_zeros(p.numel(), dtype=dtype) if p.grad is None else p.grad.to_dense().reshape(-1)
        for p in bucket
    ]
    uses = bucket[0].new_tensor([p.grad is not None for p in bucket], dtype=dtype)
    return torch.cat([*gradients, uses])


def _laid_out_like(parameter: torch.Tensor, flat: torch.Tensor) -> torch.Tensor:
    """Fused optimizers need a gradient with its parameter's strides."""
    gradient = flat.view(parameter.shape)
    if parameter.is_contiguous():
        return gradient
    return torch.empty_like(parameter, dtype=flat.dtype).copy_(gradient)
