"""Starts the ranks of a job: by torchrun, or with no launcher to end them when one dies."""

import multiprocessing
import os
import socket
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

import allfold  # noqa: F401

# Forking from a server that has imported torch saves seconds for each rank.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch._dynamo", "allfold", "pytest"])


@dataclass
class Job:
    """A rank's view of the job. Notes are files, so they outlive their writer."""

    folder: Path
    rank: int
    size: int

    def connect(self, timeout=20, name="store", backend="allfold", store=None):
        store = store or dist.FileStore(str(self.folder / name), self.size)
        dist.init_process_group(
            backend,
            store=store,
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=timeout),
        )

    def note(self, name, value=None):
        """By default, the time."""
        draft = self.folder / f"{name}.{self.rank}"
        draft.write_text(repr(time.monotonic() if value is None else value))
        draft.rename(self.folder / name)

    def await_note(self, name):
        deadline = time.monotonic() + 30
        while not (self.folder / name).exists():
            assert time.monotonic() < deadline, f"no rank noted '{name}'"
            time.sleep(0.01)
        return float((self.folder / name).read_text())


def _enter(scenario, job, environment, arguments):
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)
    scenario(job, *arguments)


def run_ranks(scenario, size, folder, environments, *arguments):
    """Returns each rank's exit status: 0 if its assertions held, or minus the signal."""
    ranks = [
        _context.Process(
            target=_enter, args=(scenario, Job(folder, rank, size), environments(rank), arguments)
        )
        for rank in range(size)
    ]
    for process in ranks:
        process.start()
    deadline = time.monotonic() + 300
    try:
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
        return [process.exitcode for process in ranks]
    finally:
        for process in ranks:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks):
    port = free_port()
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [sys.executable, "-m", "torch.distributed.run", *options]
