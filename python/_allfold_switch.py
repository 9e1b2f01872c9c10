"""Gives allfold to code that asks for the backend "gloo".

Only the name that Python sees can stay: torch's C++ casts a backend of that type to its own class.
"""

import inspect
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

_make_group = distributed_c10d._new_process_group_helper


def replace_gloo() -> None:
    """From now on, process groups with the backend "gloo" run on allfold, and keep that name.

    Every rank must call it, before it makes those groups.
    """
    vars(distributed_c10d)["_new_process_group_helper"] = _make_group_on_allfold


def _make_group_on_allfold(*arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(_make_group).bind(*arguments, **keywords)
    asked = call.arguments["backend"]
    config = dist.BackendConfig(asked)
    backends = config.get_device_backend_map()
    if "gloo" not in backends.values():
        return _make_group(*arguments, **keywords)

    pairs = (
        f"{device}:{'allfold' if name == 'gloo' else name}" for device, name in backends.items()
    )
    only_gloo = set(backends.values()) == {"gloo"}
    call.arguments["backend"] = "allfold" if only_gloo else ",".join(pairs)
    group, store = _make_group(*call.args, **call.kwargs)
    world = distributed_c10d._world
    if isinstance(group, dist.ProcessGroup):
        world.pg_map[group] = (asked, world.pg_map[group][1])
        world.pg_backend_config[group] = str(config)
    return group, store
