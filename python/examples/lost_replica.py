"""Trains three replicas under torchft. One is killed, and the other two go on with equal weights.

    pip install torchft 'opentelemetry-sdk==1.39.*'
    python python/examples/lost_replica.py

torchft listens on all of the host's addresses.
"""

import multiprocessing
import os
import signal
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torchft
from torch._C._distributed_c10d import Store, TCPStore
from torchft.coordination import LighthouseServer
from torchft.process_group import ProcessGroupWrapper

import allfold

REPLICAS = 3
STEPS = 6
FATAL_STEP = 3


class AllfoldGroup(ProcessGroupWrapper):  # type: ignore[misc]
    """In the place of torchft.ProcessGroupGloo."""

    def _create_pg(self, store: Store, rank: int, world_size: int) -> dist.ProcessGroup:
        group = dist.ProcessGroup(store, rank, world_size)
        backend = allfold.ProcessGroupAllfold(store, rank, world_size, self._timeout)
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        return group

    def getBackendName(self) -> str:
        return "torchft-allfold"


def train(replica: int, lighthouse: str, start: Any, results: Any) -> None:
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 1)
    store = TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        AllfoldGroup(timeout=timedelta(seconds=20)),
        model.load_state_dict,
        model.state_dict,
        min_replica_size=2,
        rank=0,
        world_size=1,
        store_addr="localhost",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=str(replica),
        hostname="localhost",
        init_sync=False,
    )
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.1))
    torch.manual_seed(1 + replica)
    start.wait()  # So that all are in the first quorum.
    while (step := manager.current_step()) < STEPS:
        optimizer.zero_grad()
        inputs = torch.randn(32, 16)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        if replica == 2 and step == FATAL_STEP:
            manager.wait_quorum()
            os.kill(os.getpid(), signal.SIGKILL)
        torch.autograd.backward(loss)
        # Not torchft 0.2's DistributedDataParallel, whose hook asserts when a call's wait raises.
        for parameter in model.parameters():
            manager.allreduce(parameter.grad).wait()
        optimizer.step()
        if replica == 0:
            outcome = "is done" if manager.current_step() > step else "has failed"
            print(f"step {step} on {manager.num_participants()} replicas {outcome}", flush=True)
    results.put(model.weight.tolist())
    manager.shutdown()


if __name__ == "__main__":
    server = LighthouseServer("127.0.0.1:0", 2, join_timeout_ms=20_000, heartbeat_timeout_ms=1000)
    address = "http://127.0.0.1:" + server.address().rpartition(":")[2]
    context = multiprocessing.get_context("spawn")
    start, results = context.Barrier(REPLICAS), context.SimpleQueue()
    replicas = [
        context.Process(target=train, args=(replica, address, start, results))
        for replica in range(REPLICAS)
    ]
    for process in replicas:
        process.start()
    for process in replicas:
        process.join()
    server.shutdown()
    if [process.exitcode for process in replicas] != [0, 0, -signal.SIGKILL]:
        sys.exit("a replica has failed")
    sys.exit(0 if results.get() == results.get() else "the survivors' weights differ")
