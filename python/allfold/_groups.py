"""What an allfold process group offers beyond torch.distributed."""

import math
import operator
from collections.abc import Sequence

import torch
import torch.distributed as dist

from . import _native


def describe(group: dist.ProcessGroup | None = None) -> str:
    """One line for people: hosts, transports, instruction set, mode and algorithm."""
    return _backend_of(group).describe()


def shared_zeros(
    size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """A tensor of this rank's own, in memory that the host's other ranks can reach.

    On one host, an all_reduce of it, or of a contiguous part, skips the staging copies.
    Collective, with the same number of bytes on every rank.
    """
    shape = [operator.index(n) for n in (size if isinstance(size, Sequence) else [size])]
    if any(n < 0 for n in shape):
        raise ValueError(f"allfold: the size {shape} has a negative dimension")
    dtype = torch.get_default_dtype() if dtype is None else dtype
    return _backend_of(group).allocate(math.prod(shape), dtype).view(shape)


def _backend_of(group: dist.ProcessGroup | None) -> _native.Backend:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("allfold: the process group does not exist, or lacks this rank")
    backend = group._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
    if not isinstance(backend, _native.Backend):
        raise ValueError(f"allfold: the group's backend is {dist.get_backend(group)}")
    return backend
