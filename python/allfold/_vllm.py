"""Makes allfold vLLM's communicator on CPUs, if the installed vLLM has the expected interface."""

import importlib
import inspect
import warnings

from _allfold_switch import VARIABLE, is_on, replace_gloo

_MODULE = "vllm.distributed.device_communicators.cpu_communicator"

# What the communicator overrides, and the parameters that vLLM passes.
_METHODS = {
    "__init__": ["self", "cpu_group", "device", "device_group", "unique_name", "use_all2all"],
    "all_reduce": ["self", "input_"],
    "all_gather": ["self", "input_", "dim"],
}


def install() -> None:
    replace_gloo()
    try:
        platform = importlib.import_module("vllm.platforms").current_platform
        if not platform.is_cpu():
            return
        chosen = platform.get_device_communicator_cls()
        if chosen.startswith("allfold."):
            return
        if chosen != f"{_MODULE}.CpuCommunicator":
            raise TypeError(f"its communicator is {chosen}")
        _check_methods(importlib.import_module(_MODULE).CpuCommunicator)
        importlib.import_module("allfold._vllm_communicator")
        # Add the switch to vLLM's environment variables, which are the key of its cache of compiled
        # models. A model that was compiled for one communicator would crash with the other.
        importlib.import_module("vllm.envs").environment_variables[VARIABLE] = is_on
    except (ImportError, AttributeError, TypeError) as difference:
        warnings.warn(
            f"allfold: this vLLM's interface is not that of 0.36 ({difference}), so vLLM keeps its "
            "own communicator. Its gloo groups still run on allfold.",
            stacklevel=1,
        )
        return
    name = "allfold._vllm_communicator.AllfoldCommunicator"
    type(platform).get_device_communicator_cls = staticmethod(lambda: name)


def _check_methods(communicator: type) -> None:
    for name, known in _METHODS.items():
        parameters = list(inspect.signature(getattr(communicator, name)).parameters)
        if parameters != known:
            raise TypeError(f"CpuCommunicator.{name} takes {', '.join(parameters)}")
