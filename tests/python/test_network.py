"""Which Gloo carries a group's calls between hosts."""

import ctypes
import os
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from faults import fails, start_on_gloo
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
    if job.rank == 1 and obstacle == "no such interface":  # But torch's backend finds one.
        os.environ["GLOO_SOCKET_IFNAME"] = "nowhere0"
        connect = allfold._registration.connect_gloo
        allfold._registration.connect_gloo = lambda *arguments: (
            os.environ.update(GLOO_SOCKET_IFNAME="lo"),
            connect(*arguments),
        )[1]
    job.connect()
    assert expected in allfold.describe()
    assert set(local_addresses()) <= {"127.0.0.1", "::1"}
    tensor = torch.ones(1 << 20)
    dist.all_reduce(tensor)
    assert tensor.eq(job.size).all()

    sending = dist.isend(torch.tensor([job.rank]), (job.rank + 1) % job.size)
    received = torch.tensor([-1])
    assert dist.recv(received) == received.item() == (job.rank - 1) % job.size
    sending.wait()
    dist.group.WORLD.monitored_barrier(timedelta(seconds=20))
    if expected == TORCHS:
        fails("invalid_argument", lambda: dist.isend(received, received.item(), tag=2978 * 720720))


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
    job.connect()
    start_on_gloo().wait()  # Torch reads the variable once.
    os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
    assert TORCHS in allfold.describe(dist.new_group())


def test_it_never_takes_the_place_of_tls(tmp_path):
    assert run_ranks(with_another_transport, 2, tmp_path, apart()) == [0, 0]


def bytes_on_loopback():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def is_packed(group):
    tensor = torch.zeros(1 << 24)
    dist.all_reduce(tensor[:1000], group=group)  # It measures the link.
    before = bytes_on_loopback()
    dist.barrier()
    dist.all_reduce(tensor, group=group)
    dist.barrier()
    return bytes_on_loopback() - before < tensor.nbytes


def summing_zeros(job):
    job.connect()
    assert TORCHS in allfold.describe()
    assert is_packed(None)
    # Torch's wheels have no TLS. But torch reads the variable once, so only allfold sees this.
    os.environ["GLOO_DEVICE_TRANSPORT"] = "TCP_TLS"
    assert not is_packed(dist.new_group())


def test_torchs_gloo_carries_packed_messages_but_not_under_tls(tmp_path):
    variables = {"ALLFOLD_SHM": "0", "ALLFOLD_GLOO_SYNC": "0", "ALLFOLD_COMPRESS": "lossless"}
    assert run_ranks(summing_zeros, 2, tmp_path, lambda _: variables) == [0, 0]


def needing_torchs_late(job):
    connect = mock.Mock(wraps=allfold._registration.connect_gloo)
    allfold._registration.connect_gloo = connect
    job.connect()
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.seconds == 20
    fails("mismatch", start_on_gloo if job.rank == 0 else dist.barrier)
    assert connect.call_count == 0
    assert start_on_gloo().get_future().wait()[0].tolist() == [2 * job.size] * 2
    start_on_gloo().wait()
    assert connect.call_count == 1


@pytest.mark.parametrize("shm", ["on", "off"])
def test_torchs_backend_is_made_by_the_first_call_that_needs_it(tmp_path, shm):
    assert run_ranks(needing_torchs_late, 2, tmp_path, lambda rank: {"ALLFOLD_SHM": shm}) == [0, 0]


def on_one_host(job):
    job.connect()
    assert "libgloo" not in Path("/proc/self/maps").read_text()


def test_one_host_loads_no_second_gloo(tmp_path):
    assert run_ranks(on_one_host, 2, tmp_path, lambda rank: {}) == [0, 0]


ON_ALL_LINKS = """
import os, pathlib, torch, torch.distributed as dist, allfold
os.environ["GLOO_SOCKET_IFNAME"] = os.environ["INTERFACE"]
rank = int(os.environ["RANK"])
dist.init_process_group("allfold", f"file://{os.environ['STORE']}/store", rank=rank, world_size=3)
for count in 1, 5000, 3_000_001:
    tensor = torch.arange(count) * (rank + 1)
    dist.all_reduce(tensor)
    assert tensor.equal(torch.arange(count) * 6)
lines = pathlib.Path("/proc/net/dev").read_text().splitlines()
received = [int(line.split()[1]) for line in lines if "eth" in line]
assert len(received) == 8 and min(received) > 0.8 * max(received), received
dist.barrier()
"""


def test_a_call_uses_every_named_interface():
    run = [Path(__file__).parents[2] / "scripts/run-ranks", "--links", "8", "2+1"]
    status = subprocess.run([*run, sys.executable, "-c", ON_ALL_LINKS], timeout=120).returncode
    if status == 77:
        pytest.skip("this machine does not allow network namespaces")
    assert status == 0
