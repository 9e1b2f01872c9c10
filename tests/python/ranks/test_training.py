"""A small transformer, trained on allfold and on the gloo backend."""

import pytest
import same_weights
import torch
import torch.distributed as dist
from reference import same_bits, sample
from same_weights import Transformer, train
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector


def assert_learns(model):
    losses = train(model)
    assert losses[-1] < losses[0] / 2


def with_ddp(group):
    model = DistributedDataParallel(Transformer(), process_group=group, bucket_cap_mb=0.02)
    assert_learns(model)
    return parameters_to_vector(model.parameters())


def with_fsdp(group):
    mesh = DeviceMesh.from_group(group, "cpu")
    model = Transformer()
    for module in *model.layers, model:
        fully_shard(module, mesh=mesh)
    assert_learns(model)
    return parameters_to_vector(parameter.full_tensor() for parameter in model.parameters())


@pytest.mark.parametrize("weights_after", [with_ddp, with_fsdp])
def test_training_matches_the_gloo_backend(group, gloo, weights_after):
    # Under FSDP2, torch 2.7's gloo backend ends with other weights than under DDP.
    torch.testing.assert_close(weights_after(group), with_ddp(gloo), rtol=0, atol=2e-5)


def test_the_example_gets_the_same_weights_every_way(monkeypatch):
    monkeypatch.setenv("ALLFOLD_SHM", "on")  # The example changes it.
    assert same_weights.compare()


def test_buckets_in_shared_memory_give_the_same_bits(monkeypatch):
    monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "1")
    ordinary = with_ddp(dist.group.WORLD)
    monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "0")
    assert same_bits(with_ddp(dist.group.WORLD), ordinary)


def assert_same_everywhere(tensor):
    everyones = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, tensor)
    assert all(same_bits(other, tensor) for other in everyones)


def test_a_hook_with_calls_in_the_callbacks_of_equal_buckets(group, rank):
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
    model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.01)
    state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for step in range(20):
        model.zero_grad()
        model(sample(100 * rank + step, (8, 64))).square().sum().backward()
        assert_same_everywhere(parameters_to_vector(p.grad for p in model.parameters()))


def test_a_hook_that_waits_in_its_callbacks():
    model = DistributedDataParallel(Transformer())
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_learns(model)
    assert_same_everywhere(parameters_to_vector(model.parameters()).detach())
