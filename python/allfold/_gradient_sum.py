"""Gradient accumulation whose bits do not depend on the number of ranks."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import torch
import torch.distributed as dist

from . import _native
from ._groups import backend_of
from ._reproducible import ShardSum

# For a gradient with fewer elements, a hook costs more than it saves.
_LEAST_HOOKED = 32 << 10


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
        kinds: dict[tuple[torch.dtype, torch.device], list[torch.Tensor]] = {}
        for parameter in parameters:
            if parameter.requires_grad:
                kind = _gradient_dtype(parameter), parameter.device
                kinds.setdefault(kind, []).append(parameter)
        if not kinds:
            raise ValueError("allfold: no parameter requires a gradient")
        self._buckets = [_Bucket(alike) for alike in kinds.values()]
        self._shards = shards
        self._group = group
        self._ready_for: tuple[object, int, int] | None = None
        self._start()

    def __iter__(self) -> Iterator[int]:
        self._start()
        self._ready_for = None
        for index in self._sums[0].mine:
            with ExitStack() as hooks:
                for bucket in self._buckets:
                    bucket.begin_shard(hooks)
                yield index
            for bucket, total in zip(self._buckets, self._sums, strict=True):
                total._fold.add(bucket.end_shard(), index, True)

    def all_reduce(self) -> None:
        """Sets each `grad` to the sum over all shards, or to None if none used it. Collective."""
        results = [total.all_reduce() for total in self._sums]
        for bucket, result in zip(self._buckets, results, strict=True):
            bucket.set_gradients(result)
        self._ready_for = self._made_for

    def _start(self) -> None:
        """Keeps the sums and their memory, unless one was left unfinished or the group changed."""
        backend = backend_of(self._group)
        self._made_for = backend, backend.rank(), backend.size()
        if self._ready_for != self._made_for:
            self._sums = [ShardSum(b.like, self._shards, self._group) for b in self._buckets]


class _Bucket:
    """The gradients of one dtype and device in one buffer, and then a 1 for each that is there."""

    def __init__(self, parameters: list[torch.Tensor]):
        self._parameters = parameters
        self._starts = [0, *itertools.accumulate(p.numel() for p in parameters)]
        one = torch.empty(1, dtype=_gradient_dtype(parameters[0]), device=parameters[0].device)
        self.like = one.expand(self._starts[-1] + len(parameters))
        self._buffer = one

    def begin_shard(self, hooks: ExitStack) -> None:
        for index, parameter in enumerate(self._parameters):
            parameter.grad = None
            takes_hook = parameter.is_leaf and parameter.requires_grad
            if takes_hook and parameter.is_contiguous() and parameter.numel() >= _LEAST_HOOKED:
                hook = partial(self._move_to_buffer, index)
                handle = parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
                hooks.enter_context(handle)
        # The program may have kept an earlier gradient, which must not change.
        if self._buffer.shape != self.like.shape or not _native.is_only_owner(self._buffer):
            self._buffer = self.like.new_empty(self.like.shape)

    def end_shard(self) -> torch.Tensor:
        """The result is one that the program cannot reach, so the sum may take its place."""
        uses = [self._take(index) for index in range(len(self._parameters))]
        self._buffer[self._starts[-1] :] = self._buffer.new_tensor(uses)
        if not _native.is_only_owner(self._buffer):
            self._buffer = self._buffer.clone()
        return self._buffer.detach()

    def set_gradients(self, sums: torch.Tensor) -> None:
        for index, used in enumerate(sums[self._starts[-1] :].tolist()):
            parameter, gradient = self._parameters[index], self._place_of(index, sums)
            # Fused optimizers need a gradient with its parameter's strides.
            if used and not parameter.is_contiguous():
                gradient = torch.empty_like(parameter, dtype=sums.dtype).copy_(gradient)
            parameter.grad = gradient if used else None

    def _place_of(self, index: int, buffer: torch.Tensor) -> torch.Tensor:
        place = buffer[self._starts[index] : self._starts[index + 1]]
        return place.view(self._parameters[index].shape)

    def _take(self, index: int) -> bool:
        parameter, place = self._parameters[index], self._place_of(index, self._buffer)
        gradient, parameter.grad = parameter.grad, None
        if gradient is None:
            place.zero_()
        elif gradient.layout != torch.strided or not gradient.is_set_to(place):
            place.copy_(gradient.detach().to_dense())
        return gradient is not None

    def _move_to_buffer(self, index: int, parameter: torch.Tensor) -> None:
        """Copies a gradient while it is in the cache, and lets the next one have its memory."""
        place, gradient = self._place_of(index, self._buffer), parameter.grad
        if gradient is None or gradient.requires_grad or gradient.layout != torch.strided:
            return
        if gradient.dtype == place.dtype and not gradient.is_set_to(place):
            parameter.grad = place.copy_(gradient)


def _gradient_dtype(parameter: torch.Tensor) -> torch.dtype:
    """A `grad_dtype` of None allows any, and older versions of torch have none."""
    return getattr(parameter, "grad_dtype", None) or parameter.dtype
