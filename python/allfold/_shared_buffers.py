"""Gives DDP and FSDP2 shared buffers, on which collectives skip the staging copies."""

import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch

from . import _native

_FSDP_COLLECTIVES = "torch.distributed.fsdp._fully_shard._fsdp_collectives"


def empty_for_collectives(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        return _native.empty_shared(count, dtype)
    return torch.empty(count, dtype=dtype, device=device)


def offer_to_ddp() -> None:
    """DDP asks the backend for its buckets only under this variable.

    With a GPU it stays as it is, since it would also change where NCCL's buckets come from.
    """
    if torch.cuda.device_count() == 0:
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")


def offer_to_fsdp() -> None:
    """Replaces FSDP2's default allocator, if the program has imported that. Torch 2.7 has none."""
    mixin: Any = getattr(sys.modules.get(_FSDP_COLLECTIVES), "DefaultAllocMixin", None)
    if mixin is None or mixin.allocate.__module__ == __name__:
        return
    ordinary = mixin.allocate

    def allocate(
        self: object, size: Sequence[int], *, dtype: torch.dtype, device: torch.device
    ) -> Any:
        # Fake tensors and tracing need to see torch's own call.
        if (
            torch.device(device).type != "cpu"
            or torch.compiler.is_compiling()
            or torch._C._len_torch_dispatch_stack() > 0
        ):
            return ordinary(self, size, dtype=dtype, device=device)
        return _native.empty_shared(math.prod(size), dtype).view(*size)

    mixin.allocate = allocate
