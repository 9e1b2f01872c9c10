"""Which Gloo carries a group's calls between hosts."""

import ctypes
import os
import socket
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import run_ranks

import allfold

OWN, TORCHS = "Gloo sync pairs", "PyTorch's Gloo"


def local_addresses():
    addresses = []
    for link in Path("/proc/self/fd").iterdir():
        try:
            end = socket.socket(fileno=int(link.name))
        except OSError:
            continue
        if end.family != socket.AF_UNIX:
            addresses.append(end.getsockname()[0])
        end.detach()
    return addresses


def sums_through(job, expected, obstacle=None):
    if job.rank == 1 and obstacle == "a global Gloo":
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"), os.RTLD_GLOBAL)
    if job.rank == 1 and obstacle == "no such interface":  # Once torch has its connections.
        connect = allfold._registration.connect_gloo
        allfold._registration.connect_gloo = lambda *arguments: (
            connect(*arguments),
            os.environ.update(GLOO_SOCKET_IFNAME="nowhere0"),
        )[0]
    job.connect()
    assert expected in allfold.describe()
    assert set(local_addresses()) <= {"127.0.0.1", "::1"}
    tensor = torch.ones(1 << 20)
    dist.all_reduce(tensor)
    assert tensor.eq(job.size).all()


def apart(**on_rank_1):
    return lambda rank: {"ALLFOLD_SHM": "0", **(on_rank_1 if rank == 1 else {})}


def test_its_own_gloo_is_on_the_named_interface(tmp_path):
    assert run_ranks(sums_through, 3, tmp_path, apart(), OWN) == [0, 0, 0]


def test_one_rank_can_turn_it_off_for_all(tmp_path):
    assert run_ranks(sums_through, 3, tmp_path, apart(ALLFOLD_GLOO_SYNC="no"), TORCHS) == [0, 0, 0]


@pytest.mark.parametrize("obstacle", ["a global Gloo", "no such interface"])
def test_all_stay_with_torchs_if_one_must(tmp_path, obstacle):
    assert run_ranks(sums_through, 3, tmp_path, apart(), TORCHS, obstacle) == [0, 0, 0]


def with_another_transport(job):
    job.connect()  # Torch reads the variable once.
    os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
    assert TORCHS in allfold.describe(dist.new_group())


def test_it_never_takes_the_place_of_tls(tmp_path):
    assert run_ranks(with_another_transport, 2, tmp_path, apart()) == [0, 0]


def on_one_host(job):
    job.connect()
    assert "libgloo" not in Path("/proc/self/maps").read_text()


def test_one_host_loads_no_second_gloo(tmp_path):
    assert run_ranks(on_one_host, 2, tmp_path, lambda rank: {}) == [0, 0]
