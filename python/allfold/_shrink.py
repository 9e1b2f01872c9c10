"""Patches torch.distributed.shrink_group, so that it works for an allfold backend."""

from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed import distributed_c10d

from . import _native


def install(devices: list[str]) -> None:
    make_group = getattr(distributed_c10d, "_create_shrunk_process_group", None)
    if make_group is None:
        return

    def make_mended_group(backend: Any, ranks: Any, metadata: Any, *rest: Any) -> Any:
        group = make_group(backend, ranks, metadata, *rest)
        if isinstance(backend, _native.Backend):
            # Torch labels the backend as gloo or NCCL, and DDP would cast it to that class.
            custom = dist.ProcessGroup.BackendType.CUSTOM
            for device in devices:
                group._register_backend(torch.device(device), custom, backend)
            group._set_default_backend(custom)
            # Torch numbers later groups from the start again. Without a new prefix, groups of
            # another backend would find stale addresses in the store.
            metadata["store"] = PrefixStore(metadata["new_group_name"], metadata["store"])
        return group

    vars(distributed_c10d)["_create_shrunk_process_group"] = make_mended_group
