"""A communication hook for DistributedDataParallel that compresses gradients between hosts."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket

from . import _native
from ._groups import backend_of


@dataclass
class _Residual:
    """What this rank has rounded away from one bucket, and adds to it in the next step."""

    # Identifies the group and the parameters, which decide the elements that this rank compresses.
    layout: tuple[int, ...]
    values: torch.Tensor


def _reals_of(bucket: GradBucket) -> torch.Tensor:
    """Returns the bucket's buffer, with complex values viewed as reals, as newer torch does."""
    buffer = bucket.buffer()
    is_dense_complex = buffer.is_complex() and not buffer.is_sparse
    return torch.view_as_real(buffer).view(-1) if is_dense_complex else buffer


class CompressionState:
    """The state of `compression_hook` for one model. `group` is the one that DDP was given."""

    def __init__(self, compression: str = "int8", group: dist.ProcessGroup | None = None):
        self._compression = _native.compression_named(compression)
        self._group = group
        self._residuals: dict[torch.Tensor, tuple[_Residual, torch.Tensor]] = {}
        self._overflowed = False
        self._last_index = -1
        backend_of(group)  # Rejects another backend now, and not in the backward pass.

    def __getstate__(self) -> dict[str, object]:
        """DDP pickles its hooks. A group cannot be pickled, and residuals are one rank's own."""
        return self.__dict__ | {"_group": None, "_residuals": {}}

    def reset(self) -> None:
        """Forgets the rounding errors. The hook calls this after a gradient that is not finite."""
        self._residuals.clear()
        self._overflowed = False

    def _enter(self, bucket: GradBucket) -> None:
        # An index that does not grow marks a new step. If the last step overflowed, it was skipped
        # and the loss scale has changed, so the residuals of all buckets are stale.
        if self._overflowed and bucket.index() <= self._last_index:
            self.reset()
        self._last_index = bucket.index()

    def _residual_of(self, bucket: GradBucket, group: dist.ProcessGroup) -> torch.Tensor:
        parameters = bucket.parameters()
        layout = (id(group), group.size(), *map(id, parameters))
        known = self._residuals.get(parameters[0])
        if known is not None and known[0].layout == layout:
            return known[0].values

        # The bucket is new, or DDP has rebuilt its buckets. An old residual may belong to elements
        # that another rank now compresses, so it is added to the gradient instead of being kept.
        buffer = _reals_of(bucket)
        dtype = torch.promote_types(buffer.dtype, torch.float32)
        residual = _Residual(layout, torch.zeros(buffer.numel(), dtype=dtype, device="cpu"))
        offset = 0
        for parameter in parameters:
            place = (0, offset, parameter.numel() * (2 if parameter.is_complex() else 1))
            offset += place[2]
            if parameter in self._residuals:
                buffer.narrow(*place).add_(self._residuals[parameter][1].to(buffer.device))
            self._residuals[parameter] = residual, residual.values.narrow(*place)
        return residual.values

    def _note_overflow(self, average: torch.Tensor) -> None:
        values = average._values() if average.is_sparse else average
        if values.numel() > 0 and not torch.stack(torch.aminmax(values)).isfinite().all():
            self._overflowed = True


def compression_hook(
    state: CompressionState, bucket: GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket, compressed between hosts and with error feedback.

    Give it to `register_comm_hook`, with a `CompressionState`.
    """
    backend = backend_of(state._group)
    group = dist.group.WORLD if state._group is None else state._group
    assert isinstance(group, dist.ProcessGroup)
    buffer = _reals_of(bucket)
    result = bucket.buffer()
    feeds_back = backend.spans_hosts() and state._compression in ("bfloat16", "int8")
    state._enter(bucket)
    if backend.takes(buffer):
        residual = state._residual_of(bucket, group) if feeds_back else None
        future = backend.average_compressed(buffer, state._compression, residual).get_future()
    else:
        future = dist.all_reduce(buffer.div_(group.size()), group=group, async_op=True).get_future()

    def finish(done: torch.futures.Future[list[torch.Tensor]]) -> torch.Tensor:
        average = done.value()[0]
        if feeds_back:
            state._note_overflow(average)
        return average if average.is_sparse else result

    # Use torch's own `then`, and not allfold's ordered one. The callback starts no collective, so
    # the next bucket need not wait for it.
    return torch._C.Future.then(future, finish)  # type: ignore[return-value]
