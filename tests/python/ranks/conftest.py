"""Every rank of a job runs this folder's tests, in step."""

import os
from datetime import timedelta

import pytest
import torch.distributed as dist

import allfold

TIMEOUT = timedelta(seconds=60)
ON_HOSTS = "STORE" in os.environ  # Started by scripts/run-ranks, and not by torchrun.


@pytest.fixture(scope="session", autouse=True)
def world():
    place = {}
    if ON_HOSTS:
        place = {
            "init_method": f"file://{os.environ['STORE']}/store",
            "rank": int(os.environ["RANK"]),
            "world_size": int(os.environ["WORLD_SIZE"]),
        }
    dist.init_process_group("allfold", timeout=TIMEOUT, **place)
    yield
    dist.destroy_process_group()


@pytest.fixture
def rank():
    return dist.get_rank()


@pytest.fixture
def size():
    return dist.get_world_size()


@pytest.fixture(scope="session", params=["on"] if ON_HOSTS else ["on", "off"], ids="shm-{}".format)
def group(request, world):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALLFOLD_SHM", request.param)
        group = dist.new_group(timeout=TIMEOUT)
    route = allfold.describe(group)
    if ON_HOSTS:
        assert "on 2 hosts" in route
    elif group.size() > 1:
        assert ("shared memory" in route) == (request.param == "on")
    return group


@pytest.fixture(scope="session")
def gloo(world):
    return dist.new_group(backend="gloo", timeout=TIMEOUT)


@pytest.fixture(params=[False, True], ids=["blocking", "async"])
def call(request, group):
    def call(collective, *arguments, **keywords):
        work = collective(*arguments, **keywords, group=group, async_op=request.param)
        if request.param:
            work.wait()

    return call
