"""Gradient accumulation whose bits do not depend on the number of ranks."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import torch
import torch.distributed as dist

from . import _native
from ._groups import backend_of
from ._reproducible import make_fold
from ._shared_buffers import empty_for_collectives

# With overlap, a bucket is closed once it has this size. The last bucket is summed after the
# backward pass, so its time cannot be hidden.
_BUCKET_BYTES = 8 << 20


class GradientSum:
    """Accumulates gradients over a fixed number of shards of a batch. It replaces DDP.

    Iterating yields the numbers of this rank's shards. The gradients are cleared before each shard,
    and added to the sum after it.

    With `overlap`, each shard must have one backward pass, and the gradients are collected during
    that pass. In the last shard, the ranks start to sum them while the pass goes on. The loop is
    then collective, as DDP's backward pass is.
    """

    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        shards: int,
        group: dist.ProcessGroup | None = None,
        *,
        overlap: bool = False,
    ):
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        if not trained:
            raise ValueError("allfold: no parameter requires a gradient")
        runs = _runs_of(trained, _BUCKET_BYTES if overlap else math.inf)
        self._buckets = [_Bucket(run) for run in runs]
        self._shards = shards
        self._group = group
        self._overlap = overlap
        self._taken = 0  # How many buckets of the current shard have been added to their sums.
        self._is_midway = True
        self._place: tuple[object, int, int] | None = None
        self._prepare()

    def __iter__(self) -> Iterator[int]:
        self._prepare()
        self._is_midway = True
        mine = range(*self._folds[0].own())
        for shard in mine:
            self._taken = 0
            on_complete = partial(self._take_complete, shard, shard == mine[-1])
            with ExitStack() as hooks:
                for bucket in self._buckets:
                    bucket.begin_shard(hooks, on_complete if self._overlap else None)
                yield shard
            has_late = any(bucket.has_gradients() for bucket in self._buckets[: self._taken])
            while self._taken < len(self._buckets):
                self._take_next(shard)
            if has_late:
                raise RuntimeError(
                    "allfold: a gradient came after its parameter's had been taken; "
                    "with overlap=True, a shard has one backward pass"
                )
        if self._overlap:
            self._start_sums(len(self._folds))

    def all_reduce(self) -> None:
        """Collective. Sets each `grad` to the sum over all shards, or None if no shard had one."""
        self._is_midway = True
        if self._overlap:
            self._start_sums(len(self._folds))
            for work, _ in self._started:
                work.wait()
            results = [result for _, result in self._started]
            self._started.clear()
        else:
            results = [fold.all_reduce() for fold in self._folds]
        for bucket, result in zip(self._buckets, results, strict=True):
            bucket.set_gradients(result)
        self._is_midway = False

    def _prepare(self) -> None:
        """Makes new folds if a sum was left unfinished or the group changed, else reuses them."""
        backend = backend_of(self._group)
        place = backend, backend.rank(), backend.size()
        if self._is_midway or place != self._place:
            self._folds = [make_fold(backend, b.like, self._shards) for b in self._buckets]
            self._started: list[tuple[_native.Work, torch.Tensor]] = []
        self._place, self._is_midway = place, False

    def _take_complete(self, shard: int, is_last: bool) -> None:
        """Adds the complete buckets in order, so that all ranks start their sums in one order."""
        while self._taken < len(self._buckets) and self._buckets[self._taken].is_complete():
            self._take_next(shard)
            if is_last:
                self._start_sums(self._taken)

    def _take_next(self, shard: int) -> None:
        self._folds[self._taken].add(self._buckets[self._taken].end_shard(), shard, True)
        self._taken += 1

    def _start_sums(self, count: int) -> None:
        self._started.extend(fold.start() for fold in self._folds[len(self._started) : count])


def _runs_of(parameters: list[torch.Tensor], most_bytes: float) -> list[list[torch.Tensor]]:
    """Groups parameters into buckets of one dtype and device, in the likely order of backward."""
    closed = []
    runs: dict[tuple[torch.dtype, torch.device], tuple[list[torch.Tensor], int]] = {}
    for parameter in reversed(parameters):
        kind = _gradient_dtype(parameter), parameter.device
        run, size = runs.pop(kind, ([], 0))
        run.append(parameter)
        size += parameter.numel() * kind[0].itemsize
        if size < most_bytes:
            runs[kind] = run, size
        else:
            closed.append(run)
    return closed + [run for run, _ in runs.values()]


class _Bucket:
    """One buffer of gradients with one dtype and device.

    The buffer ends with a flag for each parameter, which is 1 if the parameter has a gradient.
    """

    def __init__(self, parameters: list[torch.Tensor]):
        self._parameters = parameters
        self._starts = [0, *itertools.accumulate(p.numel() for p in parameters)]
        one = torch.empty(1, dtype=_gradient_dtype(parameters[0]), device=parameters[0].device)
        self.like = one.expand(self._starts[-1] + len(parameters))
        self._buffer = one
        # The indices of the parameters whose gradient hook has not run yet. A parameter without a
        # hook stays in the set.
        self._awaited: set[int] = set()
        self._is_open = False

    def begin_shard(self, hooks: ExitStack, on_complete: Callable[[], None] | None) -> None:
        """Clears the gradients. The backward pass calls `on_complete` once it has made them all."""
        self._awaited.clear()
        self._is_open = True
        for index, parameter in enumerate(self._parameters):
            parameter.grad = None
            if parameter.requires_grad:
                self._awaited.add(index)
            if parameter.is_leaf and parameter.requires_grad:
                hook = partial(self._note_gradient, index, on_complete)
                handle = parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
                hooks.enter_context(handle)
        # The program may have kept an earlier gradient, which must not change.
        if self._buffer.shape != self.like.shape or not _native.is_only_owner(self._buffer):
            self._buffer = empty_for_collectives(len(self.like), self.like.dtype, self.like.device)

    def is_complete(self) -> bool:
        return not self._awaited

    def has_gradients(self) -> bool:
        return any(parameter.grad is not None for parameter in self._parameters)

    def end_shard(self) -> torch.Tensor:
        """Returns the filled buffer. The program cannot reach it, so the sum may overwrite it."""
        self._is_open = False
        uses = [self._take(index) for index in range(len(self._parameters))]
        self._buffer[self._starts[-1] :] = self._buffer.new_tensor(uses)
        if not _native.is_only_owner(self._buffer):
            self._buffer = self._buffer.clone()
        return self._buffer.detach()

    def set_gradients(self, sums: torch.Tensor) -> None:
        sums = sums.to(self.like.device)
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

    def _note_gradient(
        self, index: int, on_complete: Callable[[], None] | None, parameter: torch.Tensor
    ) -> None:
        if self._is_open and parameter.is_contiguous():
            self._move_to_buffer(index, parameter)
        self._awaited.discard(index)
        if on_complete and self.is_complete():
            on_complete()

    def _move_to_buffer(self, index: int, parameter: torch.Tensor) -> None:
        """Moves a gradient to the buffer while it is in the cache, and frees its memory for reuse.

        Small gradients are moved too: one may occupy a block of memory that the next large gradient
        would otherwise reuse.
        """
        place, gradient = self._place_of(index, self._buffer), parameter.grad
        if gradient is None or gradient.requires_grad or gradient.layout != torch.strided:
            return
        if gradient.dtype == place.dtype and not gradient.is_set_to(place):
            parameter.grad = place.copy_(gradient)


def _gradient_dtype(parameter: torch.Tensor) -> torch.dtype:
    """Falls back to the parameter's dtype if `grad_dtype` is None, or torch is too old for it."""
    return getattr(parameter, "grad_dtype", None) or parameter.dtype
