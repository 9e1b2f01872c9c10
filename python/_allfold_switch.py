"""Runs process groups on allfold when the program asks for the backend "gloo".

The groups are named "gloo" only in Python. In C++ they cannot have gloo's backend type, because
torch casts a backend of that type to its own class.

Every `import torch` imports this module, through an entry point. To keep that cheap, the module
lies outside the package `allfold`, and imports the package only when a group is made.
"""

import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

VARIABLE = "ALLFOLD_REPLACE_GLOO"

_make_group: Callable[..., Any] | None = None  # Torch's own function, once it has been replaced.


def is_on() -> bool:
    value = os.environ.get(VARIABLE, "")
    word = value.strip().lower()
    if word not in ("", "0", "off", "false", "no", "1", "on", "true", "yes"):
        raise ValueError(
            f"allfold: {VARIABLE} is '{value}'; it takes 0, 1, off, on, false, true, no or yes"
        )
    return word in ("1", "on", "true", "yes")


def follow_variable() -> None:
    """Torch calls this at the end of its import."""
    if is_on():
        replace_gloo()


def plug_into_vllm() -> None:
    """vLLM calls this in each of its processes."""
    if is_on():
        importlib.import_module("allfold._vllm").install()


def replace_gloo() -> None:
    """From now on, process groups with the backend "gloo" run on allfold, and keep that name.

    Child processes inherit the switch. Every rank must call this before it makes such groups.
    """
    from torch.distributed import distributed_c10d

    global _make_group
    if _make_group is None:
        _make_group = distributed_c10d._new_process_group_helper
        vars(distributed_c10d)["_new_process_group_helper"] = _make_group_on_allfold
    os.environ[VARIABLE] = "1"


def _make_group_on_allfold(*arguments: Any, **keywords: Any) -> Any:
    import torch.distributed as dist

    assert _make_group is not None
    call = inspect.signature(_make_group).bind(*arguments, **keywords)
    asked = call.arguments["backend"]
    config = dist.BackendConfig(asked)
    backends = config.get_device_backend_map()
    if "gloo" not in backends.values():
        return _make_group(*arguments, **keywords)

    importlib.import_module("allfold")  # It registers the backend.
    pairs = (
        f"{device}:{'allfold' if name == 'gloo' else name}" for device, name in backends.items()
    )
    only_gloo = set(backends.values()) == {"gloo"}
    call.arguments["backend"] = "allfold" if only_gloo else ",".join(pairs)
    group, store = _make_group(*call.args, **call.kwargs)
    world = dist.distributed_c10d._world
    if isinstance(group, dist.ProcessGroup):
        world.pg_map[group] = (asked, world.pg_map[group][1])
        world.pg_backend_config[group] = str(config)
    return group, store
