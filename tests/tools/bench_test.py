"""Runs allfold-bench as its users do. CTest sets BENCH, SPOILER and REDUCERS."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

RUN_RANKS = Path(__file__).parents[2] / "scripts" / "run-ranks"
BENCH = os.environ["BENCH"]
QUICK = ["--turns", "1", "-n", "1", "-w", "0"]

# After a rank has failed, mpirun would take two seconds to end the others.
os.environ.update(OMPI_MCA_odls_base_sigkill_timeout="0")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=200)


def bench(*flags, ranks=2, variables=()):
    return run(RUN_RANKS, "--mpi", str(ranks), "env", *variables, BENCH, *QUICK, *flags)


def rows(result):
    return [line.split() for line in result.stdout.splitlines() if not line.startswith("#")]


class Bench(unittest.TestCase):
    def succeeds(self, result):
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return rows(result)

    def test_has_the_columns_and_formulas_of_nccl_tests(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.json"
            result = bench("-b", "1K", "-e", "16K", "-f", "4", "--json", path, ranks=3)
            table = self.succeeds(result)
            saved = json.loads(path.read_text())["rows"]
        self.assertRegex(result.stdout, r"size +count +type +redop +time +algbw +busbw +#wrong")
        self.assertEqual(
            [row[:2] for row in table], [[str(4**k * 4), str(4**k)] for k in (4, 5, 6)]
        )
        self.assertEqual(len(saved), 3)
        for row in saved:
            self.assertAlmostEqual(row["algbw"], row["size"] / row["time_us"] / 1e3)
            self.assertAlmostEqual(row["busbw"], row["algbw"] * 2 * 2 / 3)
            self.assertEqual(set(row["peers"]), {"mpi", "gloo"})
            for peer in row["peers"].values():
                self.assertAlmostEqual(peer["speedup"], peer["time_us"] / row["time_us"])
                self.assertEqual(peer["wrong"], 0)

    def test_times_the_floor_of_every_collective(self):
        table = self.succeeds(bench("--sizes", "8,96K", "--collective", "all", "-p", "floor"))
        self.assertEqual(len(table), 17)
        for row in table:
            self.assertGreater(float(row[8]), 0)
            self.assertEqual(row[10], "N/A")

    def test_times_asynchronous_calls_beside_computing(self):
        result = bench("--sizes", "64K", "--overlap", "500")
        (row,) = self.succeeds(result)
        for time, wrong in (row[4], row[7]), (row[8], row[10]), (row[11], row[13]):
            self.assertGreaterEqual(float(time), 8 * 500)
            self.assertEqual(wrong, "0")
        self.assertRegex(result.stdout, r"background .*: allfold \d+, mpi -?\d+, gloo \d+")

    def test_says_how_the_peers_ran(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.json"
            result = bench("--sizes", "8", "--json", path, variables=["OMPI_MCA_coll=^han"])
            self.succeeds(result)
            saved = json.loads(path.read_text())
        self.assertTrue(saved["rewrite"])
        self.assertEqual(len(saved["peers"]), 2)
        for peer in saved["peers"].values():
            self.assertRegex(peer["version"], r"\d")
            for words in (peer["version"], *peer["settings"]):
                self.assertIn(words, result.stdout)
        self.assertIn("coll=^han", result.stdout)

    def test_takes_the_root_and_gpu_flags_of_nccl_tests(self):
        for root, count in ("2", 1), ("all", 3):
            flags = ["--collective", "broadcast,reduce,gather,scatter", "--sizes", "40K"]
            table = self.succeeds(bench(*flags, "-g", "1", "-r", root, ranks=3))
            self.assertEqual([tuple(row[7::3]) for row in table], [("0", "0", "0")] * 4 * count)

    def test_checks_every_type_and_operation_in_every_mode(self):
        for mode in (
            "--no-rewrite",
            "--out-of-place",
            "--shared-buffers",
            "--engine=gloo",
            "--view=7",
        ):
            with self.subTest(mode):
                flags = ["--sizes", "0,40K", "-d", "all", "-o", "all", "-p", "none", mode]
                table = self.succeeds(bench(*flags, ranks=3))
                self.assertGreaterEqual(len(table), 2 * 180)
                self.assertEqual({row[7] for row in table}, {"0"})

    def test_checks_every_collective_of_every_contender(self):
        for mode in ("--no-rewrite", "--out-of-place"):
            flags = ["--collective", "ALL", "--sizes", "100,40K", "-d", "float,int8", mode]
            table = self.succeeds(bench(*flags, ranks=3))
            self.assertEqual(len(table), 2 * (8 * 2 + 1))
            self.assertEqual({tuple(row[7::3]) for row in table}, {("0", "0", "0")})

    def test_checks_the_forms_with_a_count_for_each_rank(self):
        for ranks in (2, 3):
            flags = ["--collective", "all", "--sizes", "100,400K", "--variable", "-p", "mpi"]
            table = self.succeeds(bench(*flags, ranks=ranks))
            self.assertEqual({tuple(row[7::3]) for row in table}, {("0", "0")})

    def test_prints_what_was_measured_and_chosen(self):
        result = bench("--sizes", "8,1M", "-p", "none", variables=["ALLFOLD_SHM=0"])
        self.succeeds(result)
        self.assertRegex(result.stdout, r"bandwidth [\d.]+ [MG]bit/s \(measured\), latency [\d.]+")
        self.assertIn("float32 sum from 8 B: in the handshake", result.stdout)
        self.assertRegex(result.stdout, r"from 1048576 B: [\w:-]+ in segments of up to \d+ KiB")
        self.assertNotIn("measur", bench("--sizes", "1M", "-p", "none").stdout)

    def test_checks_compressed_results_against_their_bound(self):
        flags = ["--collective", "allreduce,reduce-scatter,reduce", "--sizes", "100K"]
        flags += ["-d", "all", "-o", "sum,max", "-p", "uncompressed"]
        result = bench(*flags, ranks=3, variables=["ALLFOLD_SHM=0", "ALLFOLD_COMPRESS=int8"])
        self.assertEqual({(row[7], row[10]) for row in self.succeeds(result)}, {("0", "0")})
        self.assertIn("hierarchical as int8", result.stdout)

    def test_shows_accuracy_and_dependence_on_buckets(self):
        table = self.succeeds(bench("--accuracy", "--sizes", "64K", "-d", "half,float", ranks=4))
        found = {(row[1], row[2]): (float(row[3]) / float(row[4]), int(row[5])) for row in table}
        self.assertEqual(found["float16", "allfold"], (1, 0))
        self.assertEqual(found["float32", "allfold"][1], 0)
        self.assertGreater(found["float16", "gloo"][0], 1.2)
        self.assertGreater(found["float32", "gloo"][1], 0)

    def test_runs_every_peer(self):
        peers = "gloo-bcube,gloo-ring,gloo-ring-chunked,gloo-halving-doubling,gloo-bcube-class"
        (row,) = self.succeeds(bench("--sizes", "4K", "-p", peers + ",allfold-bcube:2"))
        self.assertEqual(row[10::3], ["0"] * 6)

    def test_loads_reducers_from_a_library(self):
        flags = ["--sizes", "64K", "--reducers", os.environ["REDUCERS"], "-p", "baseline,mpi"]
        table = self.succeeds(bench(*flags, "-o", "Lambda Sum,arg-max,avg", ranks=3))
        self.assertEqual([row[3] for row in table], ["lambda-sum", "arg-max", "avg"])
        self.assertEqual({(row[7], row[10]) for row in table}, {("0", "0")})

    def test_reads_flags_as_people_type_them(self):
        flags = ["--sizes", "4096,4k,4 KiB, 4KB,0.00390625M", "-d", " Half", "-o", "PROD"]
        flags += ["--busy", "--skew", "1e1"]
        table = self.succeeds(bench(*flags, "-p", "None"))
        self.assertEqual([row[:4] for row in table], [["4096", "2048", "float16", "product"]] * 5)

    def test_names_the_bad_flag(self):
        for flags, words in [
            (["-b", "lots"], "--minbytes"),
            (["-b", "2M", "-e", "1M"], "--maxbytes"),
            (["-d", "quad"], "float64"),
            (["-d", "float", "-o", "bxor"], "bit-xor has no meaning for float32"),
            (["-o", "median"], "norm2"),
            (["--reducers", "absent.so"], "absent.so"),
            (["--reducers", os.environ["SPOILER"]], "ALLFOLD_REDUCERS"),
            (["--collective", "scan"], "reduce-scatter"),
            (["--collective", "All Gather", "--view", "4"], "allreduce only"),
            (["--accuracy", "-d", "int32"], "floating"),
            (["-f", "1"], "--stepfactor"),
            (["-g", "2"], "--ngpus"),
            (["-r", "2"], "--root"),
            (["--sizes", "64T"], "do not fit in this machine's memory"),
            (["-n", "1.5"], "not a whole number"),
            (["-c", ""], "empty"),
            (["-p", "nccl"], "gloo-ring"),
            (["--json", "/dev/null/results.json"], "cannot write"),
        ]:
            with self.subTest(flags):
                result = bench(*flags)
                self.assertEqual(result.returncode, 2)
                self.assertIn(words, result.stderr)

    def test_names_the_bad_variable(self):
        result = bench("-e", "8", variables=["ALLFOLD_ALGORITHM=ring"])
        self.assertEqual(result.returncode, 2)
        self.assertIn("ALLFOLD_MODE=relaxed", result.stderr)

    def test_simulates_a_cluster_however_it_is_spelt(self):
        flags = ["--collective", "all", "--sizes", "8,300K", "-c", "1"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.json"
            result = run(BENCH, "--hosts", "3x2+1", "--latency", "2us", "--json", path, *flags)
            table = self.succeeds(result)
            saved = json.loads(path.read_text())
        self.assertIn("simulated: 7 ranks on 4 hosts", result.stdout)
        self.assertEqual({row[10] for row in table}, {"0"})
        self.assertTrue(saved["simulated"])
        self.assertEqual(len(saved["rows"]), len(table))
        for row in saved["rows"]:
            self.assertGreaterEqual(row["time_us"], row["bound_us"])
        for hosts in ("2+2+2+1", " 3 X 2 + 1x1", "3\u00d72+1"):
            spelt = ["--engine", "SIM", "--hosts", hosts, "--latency", "0.002 MS"]
            self.assertEqual(self.succeeds(run(BENCH, *spelt, *flags)), table)

    def test_refuses_a_cluster_that_it_cannot_simulate(self):
        for flags, cause in (
            (["--hosts", "16"], "16x1"),
            (["--hosts", "4x"], "such as 128x8"),
            (["--hosts", "3++3"], "such as 128x8"),
            (["--hosts", "0x4"], "such as 128x8"),
            (["--hosts", "300x300"], "over 65536 ranks"),
            (["--hosts", "4x1", "--latency", "25"], "--latency is '25'"),
            (["--hosts", "4x1", "--bandwidth", "10gbps"], "bits or bytes"),
            (["--hosts", "4x1", "--oversubscription", "2"], "--rack"),
            (["--hosts", "4x1", "--device"], "--device"),
            (["--hosts", "4x1", "--root", "4"], "only 4 ranks"),
            (["--hosts", "512x1", "--sizes", "1G", "-c", "1"], "--check 0"),
            (["--engine", "sim"], "--hosts"),
        ):
            result = run(BENCH, *flags)
            self.assertEqual(result.returncode, 2, flags)
            self.assertIn(cause, result.stderr)

    def test_fails_on_a_wrong_element(self):
        variables = ["ALLFOLD_SHM=0", "LD_PRELOAD=" + os.environ["SPOILER"]]
        result = bench("--sizes", "16K", "-p", "none", variables=variables)
        self.assertEqual(result.returncode, 1)
        self.assertIn("FAILED", result.stdout)

    def test_its_json_becomes_a_picture(self):
        plot = RUN_RANKS.with_name("plot.py")
        with tempfile.TemporaryDirectory() as folder:
            times, errors, picture = (Path(folder) / name for name in ("a", "b", "c.svg"))
            self.succeeds(bench("--sizes", "8,4K", "-d", "half", "--json", times))
            self.succeeds(bench("--sizes", "4K", "--accuracy", "--json", errors))
            self.succeeds(run(plot, times, errors, "-o", picture))
            for words in ("allreduce, float16 sum, 2 ranks", "over Gloo", "bucket size"):
                self.assertIn(words, picture.read_text())
            self.assertIn("not what allfold-bench", run(plot, picture, "-o", picture).stderr)

    def test_runs_without_mpi(self):
        command = '"$0" -e 64 --turns 1 --store "$STORE" --interface "$INTERFACE"'
        self.assertEqual(len(self.succeeds(run(RUN_RANKS, "2", "sh", "-c", command, BENCH))), 4)


if __name__ == "__main__":
    unittest.main()
