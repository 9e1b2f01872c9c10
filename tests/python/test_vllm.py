"""The plugin, beside a stand-in that has vLLM 0.36's interface."""

import importlib
import sys
from importlib import metadata
from types import ModuleType

import pytest
import torch
import torch.distributed as dist
from processes import run_ranks
from reference import same_bits, sample, total

import allfold

MODULE = "vllm.distributed.device_communicators.cpu_communicator"


class Communicator:
    def __init__(
        self, cpu_group, device=None, device_group=None, unique_name="", use_all2all=False
    ):
        self.world_size = cpu_group.size()
        self.has_own_memory = unique_name.startswith(("tp", "pp"))

    def all_reduce(self, input_):
        raise NotImplementedError

    def all_gather(self, input_, dim=-1):
        raise NotImplementedError


class LaterCommunicator(Communicator):
    def all_reduce(self, input_, op):
        raise NotImplementedError


def communicator_after_loading_plugins(communicator):
    class Platform:
        def is_cpu(self):
            return True

        @classmethod
        def get_device_communicator_cls(cls):
            return f"{MODULE}.CpuCommunicator"

    for name in "vllm", "vllm.envs", "vllm.platforms", MODULE:
        sys.modules[name] = ModuleType(name)
    sys.modules["vllm.platforms"].current_platform = Platform()
    sys.modules["vllm.envs"].environment_variables = {}
    sys.modules[MODULE].CpuCommunicator = communicator
    for plugin in 2 * list(metadata.entry_points(group="vllm.general_plugins", name="allfold")):
        plugin.load()()
    module, _, name = Platform().get_device_communicator_cls().rpartition(".")
    return getattr(importlib.import_module(module), name)


def serving(job):
    chosen = communicator_after_loading_plugins(Communicator)
    assert sys.modules["vllm.envs"].environment_variables[
        "ALLFOLD_REPLACE_GLOO"
    ]()  # A cache's key.
    job.connect(backend="gloo")
    group = dist.new_group(backend="gloo")
    communicator = chosen(cpu_group=group, device_group=group, unique_name="tp:0")
    assert (communicator.unique_name, communicator.has_own_memory) == ("tp:0", False)

    def step(tensor):
        gathered = [communicator.all_gather(tensor, dim) for dim in (0, 1, -1)]
        return communicator.all_reduce(tensor * 1), gathered

    inputs = [sample(rank, (2, 3, 4)) for rank in range(job.size)]
    for function in step, torch.compile(step, fullgraph=True, backend="aot_eager"):
        summed, gathered = function(inputs[job.rank])
        assert same_bits(summed, total(job.size, (2, 3, 4)))
        assert all(same_bits(result, torch.cat(inputs, dim)) for dim, result in enumerate(gathered))


def with_another_interface(job):
    with pytest.warns(UserWarning, match="all_reduce takes self, input_, op"):
        assert communicator_after_loading_plugins(LaterCommunicator) is LaterCommunicator
    job.connect(backend="gloo")
    assert allfold.describe().startswith("1 rank")


def without_the_switch(_job):
    assert communicator_after_loading_plugins(Communicator) is Communicator


@pytest.mark.parametrize(
    ("scenario", "size", "switch"),
    [(serving, 3, "1"), (with_another_interface, 1, "1"), (without_the_switch, 1, "0")],
)
def test_the_plugin(scenario, size, switch, tmp_path):
    statuses = run_ranks(scenario, size, tmp_path, lambda _: {"ALLFOLD_REPLACE_GLOO": switch})
    assert statuses == [0] * size
