"""What the tests of faults have in common. Each scenario runs in every rank's process."""

import os
import signal

import pytest
import torch
import torch.distributed as dist

import allfold
from allfold import _registration

KILLED = -signal.SIGKILL
PLACEMENTS = {
    "one host": lambda rank: {},
    "network": lambda rank: {"ALLFOLD_SHM": "0"},
    "torch's network": lambda rank: {"ALLFOLD_SHM": "0", "ALLFOLD_GLOO_SYNC": "0"},
    "mixed": lambda rank: {"ALLFOLD_HOST_ID": str(rank // 2)},
}


def die(job):
    job.note("died")
    os.kill(os.getpid(), signal.SIGKILL)


def die_once_connected(job):
    """In the next group's set-up, between Gloo's connections and allfold's first exchange."""
    connect = _registration.connect_gloo
    _registration.connect_gloo = lambda *arguments: (connect(*arguments), die(job))


def fails(code, call=lambda: dist.all_reduce(torch.ones(4))):
    with pytest.raises(allfold.Error) as raised:
        call()
    assert raised.value.code == code, raised.value
    return raised.value


def set_timeout(group, timeout):
    if hasattr(group, "set_timeout"):
        group.set_timeout(timeout)
    else:  # Torch 2.7.
        group._get_backend(torch.device("cpu"))._set_default_timeout(timeout)


def start_on_gloo(group=None):
    """Several tensors for one rank go to the gloo backend."""
    return (group or dist.group.WORLD).allreduce([torch.ones(2), torch.ones(2)])


def assert_sums(job):
    tensor = torch.ones(1000)
    dist.all_reduce(tensor)
    assert tensor.eq(job.size).all()
