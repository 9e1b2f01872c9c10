"""What the tests of faults have in common. Each scenario runs in every rank's process."""

import os
import signal

import pytest
import torch
import torch.distributed as dist

import allfold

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


class FatalStore(dist.Store):
    """Once it is armed, its rank dies in the middle of the next group's set-up."""

    def __init__(self, job):
        super().__init__()
        self.job, self.armed = job, False
        self.file = dist.FileStore(str(job.folder / "store"), job.size)

    def set(self, key, value):
        if self.armed and "exchange 0 from" in key:
            die(self.job)
        self.file.set(key, value)

    def get(self, key):
        return self.file.get(key)

    def add(self, key, amount):
        return self.file.add(key, amount)

    def check(self, keys):
        return self.file.check(keys)

    def wait(self, keys, *timeout):
        self.file.wait(keys, *timeout)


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


def make_gloo_backend(group=None):
    """The first call that needs it waits for all ranks."""
    start_on_gloo(group).wait()


def assert_sums(job):
    tensor = torch.ones(1000)
    dist.all_reduce(tensor)
    assert tensor.eq(job.size).all()
