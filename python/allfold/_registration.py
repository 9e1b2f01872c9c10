"""Makes "allfold" a backend name that torch.distributed knows."""

import atexit
import os
import signal
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ProcessGroupGloo, Store, _DistributedBackendOptions

from . import _native, _shared_buffers, _shrink
from ._groups import backend_of


def register() -> None:
    if "allfold" not in dist.Backend.backend_list:
        # torch puts its own tensors on any GPU that a backend names. Unlike is_available(), the
        # count leaves the driver alone, so the process can still fork.
        devices = ["cpu", "cuda"] if torch.cuda.device_count() > 0 else ["cpu"]
        dist.Backend.register_backend("allfold", _create, extended_api=True, devices=devices)
        _shrink.install(devices)
        atexit.register(_settle)


def _create(group: _DistributedBackendOptions, pg_options: object) -> _native.Backend:
    """Ignores pg_options, as the gloo backend does: all backends of a group get the same ones."""
    _watch_interrupts()
    _shared_buffers.offer_to_ddp()
    _shared_buffers.offer_to_fsdp()
    ranks = list(group.global_ranks_in_group or range(group.group_size))
    connects = not getattr(group, "enable_reconfigure", False)
    # Without ranks, it is the default group itself, or one that reaches beyond that.
    world = _default_backend() if group.global_ranks_in_group else None
    backend = _native.Backend(
        group.store, group.group_rank, ranks, group.group_id, group.timeout, connects, world
    )
    if not dist.is_initialized():
        backend.mark_as_default()
    return backend


def _default_backend() -> _native.Backend | None:
    try:
        return backend_of(None)
    except (ValueError, RuntimeError):  # There is none, or it is another's, or not for the CPU.
        return None


class ProcessGroupAllfold(_native.Backend):
    """In the place of ProcessGroupGloo, for code that makes its groups itself. Collective.

    Register it with a ProcessGroup as BackendType.CUSTOM: torch casts a GLOO one to its own class.
    """

    def __init__(
        self, store: Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout
    ):
        if not 0 <= rank < size:
            raise ValueError(f"allfold: the rank is {rank}; it must be 0 to {size - 1}")
        _watch_interrupts()
        super().__init__(store, rank, list(range(size)), "", timeout, True, None)


def _watch_interrupts() -> None:
    """A program with a handler of its own may want its calls to finish."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _native.watch_interrupts()


def connect_gloo(
    store: Store, rank: int, global_ranks: list[int], name: str, timeout: timedelta
) -> ProcessGroupGloo:
    """The extension calls this when a group first needs the gloo backend."""
    options = gloo_options(global_ranks, name)
    options._timeout = timeout
    return ProcessGroupGloo(store, rank, len(global_ranks), options)


def gloo_options(global_ranks: list[int], name: str) -> Any:
    options = ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    options._devices = _devices()
    options._threads = 2 * len(options._devices)
    if hasattr(options, "group_name"):  # Not in torch 2.7.
        options.global_ranks_in_group = global_ranks
        options.group_name = name
    return options


def _devices() -> list[Any]:
    """The gloo backend's own choice, except that TORCH_GLOO_LAZY_INIT has no effect.

    Each rank watches its connection to every other, and a lazy one can hang when it is closed.
    """
    eager = {"lazy_init": False} if torch.__version__ >= "2.8" else {}
    names = [name.strip() for name in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")]
    named = [ProcessGroupGloo.create_device(interface=name, **eager) for name in names if name]
    return named or [ProcessGroupGloo.create_default_device(**eager)]


def _settle() -> None:
    """Calls must end while Python can still run their callbacks and free their tensors."""
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    _native.settle(abort=crashed)
    if default := _default_backend():
        default.print_report(waits=not crashed)
    _native.print_remaining_report()
