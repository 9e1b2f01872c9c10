"""An mpi4py program that knows nothing of allfold, on 3 ranks under LD_PRELOAD."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank


def inputs(dtype, count):
    """Of mixed magnitude, so that the order of a sum shows in its bits."""
    generator = np.random.default_rng(count)
    values = generator.normal(size=(3, count)) * 10.0 ** generator.integers(0, 8, (3, count))
    return (
        values.astype(np.int64).astype(dtype)
        if np.dtype(dtype).kind in "iu"
        else values.astype(dtype)
    )


def allreduced(comm, values, op=MPI.SUM):
    out = np.empty_like(values[RANK])
    comm.Allreduce(values[RANK], out, op)
    return out


class Mpi4py(unittest.TestCase):
    def test_sums_have_the_one_order(self):
        for dtype in ("f4", "f8", "c8", "c16", "u1", "i2", "u4", "i8"):
            for count in (1, 1000, 300_000):
                a, b, c = values = inputs(dtype, count)
                young = WORLD.Dup()
                for comm in (WORLD, young):
                    self.assertEqual(allreduced(comm, values).tobytes(), (a + b + c).tobytes())
                young.Free()

    def test_reduce_scatter_in_place(self):
        a, b, c = values = inputs("f4", 3000)
        data = values[RANK].copy()
        WORLD.Reduce_scatter_block(MPI.IN_PLACE, data)
        np.testing.assert_array_equal(data[:1000], (a + b + c).reshape(3, -1)[RANK])

    def test_max_keeps_nan(self):
        values = np.where(np.eye(3), np.nan, 1).astype("f4")
        self.assertTrue(np.isnan(allreduced(WORLD, values, MPI.MAX)).all())

    def test_the_rest_still_works(self):
        self.assertEqual(WORLD.allreduce([RANK]), [0, 1, 2])
        self.assertEqual(allreduced(WORLD, np.ones((3, 1), np.longdouble)), 3)
        pair = np.array([RANK % 2, RANK], "i4")
        WORLD.Allreduce(MPI.IN_PLACE, [pair, MPI.TWOINT], MPI.MAXLOC)
        self.assertEqual(pair.tolist(), [1, 1])

    def test_disagreement_is_an_exception(self):
        with self.assertRaisesRegex(MPI.Exception, "rank 0 has 1, rank 2 has 3") as caught:
            WORLD.Allreduce(MPI.IN_PLACE, np.ones(RANK + 1))
        self.assertEqual(caught.exception.Get_error_class(), MPI.ERR_NOT_SAME)

    def test_threads(self):
        def work(comm, count):
            a, b, c = values = inputs("f8", count)
            right = [np.array_equal(allreduced(comm, values), a + b + c) for _ in range(20)]
            comm.Free()
            return all(right)

        with ThreadPoolExecutor(3) as pool:
            results = pool.map(work, [WORLD.Dup() for _ in range(3)], (3, 500, 50_000))
            self.assertEqual(list(results), [True] * 3)


if __name__ == "__main__":
    if not unittest.main(exit=False, failfast=True).result.wasSuccessful():
        sys.stderr.flush()
        WORLD.Abort(1)  # The other ranks may be waiting for this one.
