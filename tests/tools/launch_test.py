"""fromEnvironment(), through the example that uses it. tests/python runs it under torchrun."""

import os
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

PROGRAM = os.environ["PROGRAM"]
RUN_RANKS = Path(__file__).parents[2] / "scripts/run-ranks"
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("SLURM_", "PMI_", "OMPI_COMM_", "MASTER_", "GLOO_", "TORCHELASTIC_"))
    and name not in ("RANK", "WORLD_SIZE")
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Launch(unittest.TestCase):
    def setUp(self):
        self.port = free_port()
        self.common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port, "ALLFOLD_TIMEOUT": 30}

    def start(self, *command, **variables):
        given = {k: str(v) for k, v in (self.common | variables).items() if v is not None}
        process = subprocess.Popen(
            command or [PROGRAM],
            env=CLEAN | given,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def expect_sum(self, processes, size):
        outputs = [process.communicate(timeout=60)[0] for process in processes]
        if processes[0].returncode == 77:
            self.skipTest(outputs[0])
        self.assertEqual([process.returncode for process in processes], [0] * len(outputs), outputs)
        self.assertIn(f"1 + ... + {size} = {size * (size + 1) // 2}\n", "".join(outputs))

    def expect_error(self, processes, *words):
        for process in processes:
            output = process.communicate(timeout=60)[0]
            self.assertEqual(process.returncode, 1, output)
            for word in words:
                self.assertIn(word, output)

    def connect(self):
        for _ in range(3000):
            try:
                return socket.create_connection(("127.0.0.1", self.port))
            except ConnectionRefusedError:
                time.sleep(0.01)
        self.fail("rank 0 does not listen")

    def test_each_launchers_variables(self):
        for rank, size in [
            ("RANK", "WORLD_SIZE"),
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            ("PMI_RANK", "PMI_SIZE"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ]:
            with self.subTest(rank):
                self.expect_sum([self.start(**{rank: n, size: 3}) for n in (2, 1, 0)], 3)

    def test_under_mpirun(self):
        self.expect_sum([self.start(RUN_RANKS, "--mpi", "3", PROGRAM)], 3)

    def test_on_uneven_hosts(self):
        self.expect_sum([self.start(RUN_RANKS, "2+1+2", PROGRAM, MASTER_ADDR="10.77.0.1")], 5)

    def test_one_rank_needs_no_address(self):
        self.expect_sum([self.start(RANK=0, WORLD_SIZE=1, MASTER_ADDR=None, MASTER_PORT=None)], 1)

    def test_spaces_do_not_matter(self):
        spaced = {
            "MASTER_ADDR": " LocalHost\n",
            "WORLD_SIZE": "2\r",
            "GLOO_SOCKET_IFNAME": "lo, lo,",
        }
        self.expect_sum([self.start(RANK=f" {n} ", **spaced) for n in range(2)], 2)

    def test_an_inner_launcher_counts(self):
        outer = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
        self.expect_sum([self.start(RANK=n, WORLD_SIZE=2, **outer) for n in range(2)], 2)

    def test_bad_variables_are_named(self):
        pair = {"RANK": 0, "WORLD_SIZE": 2}
        for variables, *words in [
            ({}, "RANK and WORLD_SIZE are not set", "mpirun"),
            ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, "srun"),
            ({"RANK": 0}, "WORLD_SIZE is not set"),
            ({"WORLD_SIZE": 2}, "RANK is not set"),
            (pair | {"RANK": 2}, "RANK is '2'", "WORLD_SIZE=2"),
            (pair | {"WORLD_SIZE": "2x"}, "WORLD_SIZE is '2x'"),
            (pair | {"MASTER_ADDR": None}, "MASTER_ADDR is not set"),
            (pair | {"MASTER_PORT": " "}, "MASTER_PORT is not set"),
            (pair | {"MASTER_PORT": 70000}, "MASTER_PORT is '70000'"),
            (pair | {"GLOO_SOCKET_IFNAME": "none0"}, "GLOO_SOCKET_IFNAME", "none0"),
            (pair | {"PMI_RANK": 1, "PMI_SIZE": 2}, "RANK=0", "contradict PMI_RANK=1"),
            (pair | {"PMI_RANK": 0, "PMI_SIZE": 4}, "WORLD_SIZE=2", "PMI_SIZE=4"),
        ]:
            with self.subTest(variables):
                self.expect_error([self.start(**variables)], *words)

    def test_ranks_that_contradict_each_other_are_all_told(self):
        self.expect_error([self.start(RANK=n, WORLD_SIZE=2 + n) for n in (1, 0)], "on WORLD_SIZE")
        self.expect_error([self.start(RANK=n, WORLD_SIZE=3) for n in (1, 1, 0)], "have RANK=1")

    def test_a_missing_rank_is_named(self):
        ranks = [self.start(RANK=n, WORLD_SIZE=3, ALLFOLD_TIMEOUT=1) for n in (0, 2)]
        self.expect_error(ranks, "timed out", "rank 1")

    def test_a_missing_store_is_named(self):
        rank = self.start(RANK=1, WORLD_SIZE=2, ALLFOLD_TIMEOUT="10ms")
        self.expect_error([rank], "timed out", f"MASTER_PORT={self.port}")

    def test_a_port_in_use_is_named(self):
        with socket.create_server(("127.0.0.1", self.port)):
            self.expect_error([self.start(RANK=0, WORLD_SIZE=2)], "MASTER_PORT", "in use")

    def test_it_listens_only_where_it_is_told_and_bears_strangers(self):
        first = self.start(RANK=0, WORLD_SIZE=2)
        with self.connect() as talker, self.connect() as halting:
            with self.assertRaises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", self.port))
            talker.sendall(b"GET / HTTP/1.1\r\n\r\n")
            self.assertEqual(talker.recv(1), b"")
            halting.sendall(b"\0" + (0x3C85F7CE).to_bytes(4, sys.byteorder) + b"\1" + b"\xff" * 9)
            self.expect_sum([first, self.start(RANK=1, WORLD_SIZE=2)], 2)

    def test_it_starts_again_after_a_crash(self):
        crashing, waiting = (self.start(RANK=n, WORLD_SIZE=3) for n in range(2))
        with self.connect():
            time.sleep(0.1)
            crashing.kill()
            crashing.wait()
            self.expect_sum([waiting, *(self.start(RANK=n, WORLD_SIZE=3) for n in (0, 2))], 3)


if __name__ == "__main__":
    unittest.main()
