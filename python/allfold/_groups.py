"""What an allfold process group offers beyond torch.distributed."""

import contextlib
import math
import operator
from collections.abc import Sequence

import torch
import torch.distributed as dist

from . import _native


def describe(group: dist.ProcessGroup | None = None) -> str:
    """One line for people: hosts, transports, instruction set, mode and algorithm."""
    return backend_of(group).describe()


def shared_zeros(
    size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """A tensor of this rank's own, in memory that the host's other ranks can reach.

    Calls on it, or on a contiguous part, skip the staging copies. A forked child cannot touch it.
    Collective, with the same number of bytes on every rank.
    """
    backend = backend_of(group)
    try:
        return _allocate(backend, size, torch.get_default_dtype() if dtype is None else dtype)
    except MemoryError:
        backend.abort()  # The call may not have reached the other ranks.
        raise


def _allocate(
    backend: _native.Backend, size: int | Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    try:
        shape = [operator.index(n) for n in (size if isinstance(size, Sequence) else [size])]
        if any(n < 0 for n in shape):
            raise ValueError(f"allfold: the size {shape} has a negative dimension")
        if math.prod(shape) >= 2**63:
            raise ValueError(f"allfold: the size {shape} has too many elements")
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"allfold: {dtype!r} is not a torch.dtype")
    except Exception as error:
        with contextlib.suppress(_native.Error):  # The other ranks raise that one.
            backend.refuse_allocation(str(error).removeprefix("allfold: "))
        raise
    return backend.allocate(math.prod(shape), dtype).view(shape)


def backend_of(group: dist.ProcessGroup | None) -> _native.Backend:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("allfold: the process group does not exist, or lacks this rank")
    backend = group._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
    if not isinstance(backend, _native.Backend):
        raise ValueError(f"allfold: the group's backend is {dist.get_backend(group)}")
    return backend
