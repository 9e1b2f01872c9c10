"""Checks allfold/scalar.h against Python and NumPy. CTest sets EXPORTS."""

import ctypes
import operator
import os
import unittest
from fractions import Fraction

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

LIBRARY = ctypes.CDLL(os.environ["EXPORTS"])
LIBRARY.apply.restype = ctypes.c_bool
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(name) for name in ("float16", "float32", "float64")]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
np.seterr(all="ignore")


def call(function, a, b, result=None, name=None):
    out = np.empty(len(a), result or a.dtype)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (a, b, out)]
    name = name or a.dtype.name
    assert LIBRARY.apply(function.encode(), name.encode(), *pointers, ctypes.c_size_t(len(a)))
    return out


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def integers(dtype):
    info = np.iinfo(dtype)
    random = np.random.default_rng(1).integers(info.min, info.max, 60, dtype)
    small = np.arange(-9, 10).astype(dtype)
    return np.concatenate([np.array([info.min, info.max], dtype), small, random])


def floats(dtype):
    info = np.finfo(dtype)
    edges = [0, 0.1, 0.5, 1, 2, 3, 7, info.tiny, info.tiny / 4, info.max, np.inf, np.nan]
    rng = np.random.default_rng(1)
    values = np.concatenate([edges, rng.random(60) * 10.0 ** rng.integers(-4, 5, 60)])
    return np.concatenate([values, -values]).astype(dtype)


def complexes(dtype, parts):
    real, imaginary = pairs(np.array(parts))
    values = np.empty(len(real), dtype)
    values.real, values.imag = real, imaginary
    return values


def assert_same(actual, expected):
    assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


class Integers(unittest.TestCase):
    def test_match_numpy(self):
        for dtype in INTEGERS:
            a, b = pairs(integers(dtype))
            assert_array_equal(call("floor_divide", a, b), a // b)
            assert_array_equal(call("remainder", a, b), a % b)
            assert_array_equal(call("abs", a, b), np.abs(a))

    def test_match_python(self):
        for dtype in INTEGERS:
            a, b = pairs(integers(dtype))
            modulus = 256**dtype.itemsize
            results = [call(name, a, b).tolist() for name in ("floor_divide", "remainder", "pow")]
            for x, y, *got in zip(a.tolist(), b.tolist(), *results, strict=True):
                expected = [*(divmod(x, y) if y else (0, 0)), pow(x, y % modulus, modulus)]
                self.assertEqual([v % modulus for v in got], [v % modulus for v in expected])


class Floats(unittest.TestCase):
    def test_match_numpy(self):
        for dtype in FLOATS:
            a, b = pairs(floats(dtype))
            assert_same(call("floor_divide", a, b), a // b)
            assert_same(call("remainder", a, b), a % b)
            assert_same(call("abs", a, b), np.abs(a))
            assert_array_equal(call("max", a, b), np.maximum(a, b))
            assert_array_equal(call("min", a, b), np.minimum(a, b))
            assert_array_equal(call("equal", a, b, bool), (a == b) | (np.isnan(a) & np.isnan(b)))
            info = np.finfo(dtype)
            assert_allclose(call("pow", a, b), a**b, rtol=4 * info.eps, atol=info.tiny)

    def test_divmod_matches_python(self):
        values = floats(np.float64)
        a, b = pairs(values[np.isfinite(values)])
        a, b = a[b != 0], b[b != 0]
        expected = np.array([divmod(x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True)])
        assert_same(call("floor_divide", a, b), expected[:, 0])
        assert_same(call("remainder", a, b), expected[:, 1])

    def test_types_that_numpy_lacks(self):
        # The bits of -7, 2, -4, 1, 7 and 49 (or 48, the nearest in 8 bits).
        for name, dtype, bits in [
            ("bfloat16", np.uint16, [0xC0E0, 0x4000, 0xC080, 0x3F80, 0x40E0, 0x4244]),
            ("e4m3fn", np.uint8, [0xCE, 0x40, 0xC8, 0x38, 0x4E, 0x64]),
            ("e5m2", np.uint8, [0xC7, 0x40, 0xC4, 0x3C, 0x47, 0x52]),
        ]:
            a, b = np.array(bits[:1], dtype), np.array(bits[1:2], dtype)
            got = [call(f, a, b, name=name)[0] for f in ("floor_divide", "remainder", "abs", "pow")]
            self.assertEqual(got, bits[2:], name)


class Complex(unittest.TestCase):
    def test_order_and_equality_match_numpy_and_tuples(self):
        for dtype in COMPLEX:
            a, b = pairs(complexes(dtype, [-np.inf, -1, -0.0, 0, 2, np.inf, np.nan]))
            numbers = ~np.isnan(a) & ~np.isnan(b)
            for name in ("lt", "le", "gt", "ge"):
                compare = getattr(operator, name)
                ordered = [
                    compare((x.real, x.imag), (y.real, y.imag)) for x, y in zip(a, b, strict=True)
                ]
                assert_array_equal(call(name, a, b, bool), ordered & numbers)
                assert_array_equal(call(name, a, b, bool), compare(a, b) & numbers)
            assert_array_equal(call("equal", a, b, bool), (a == b) | (np.isnan(a) & np.isnan(b)))
            assert_array_equal(call("max", a, b), np.maximum(a, b))
            assert_array_equal(call("min", a, b), np.minimum(a, b))

    def test_abs_matches_numpy(self):
        for dtype in COMPLEX:
            z = complexes(dtype, floats(np.finfo(dtype).dtype))
            info = np.finfo(dtype)
            assert_allclose(
                call("abs", z, z, info.dtype),
                np.abs(z),
                rtol=2 * info.eps,
                atol=info.tiny * info.eps,
            )

    def test_division_overflows_only_if_the_exact_quotient_does(self):
        for dtype in COMPLEX:
            info = np.finfo(dtype)
            a, b = pairs(complexes(dtype, [0, info.tiny / 8, -0.3, 7, info.max, -info.max / 3]))
            for x, y, got in zip(
                a.tolist(), b.tolist(), call("divide", a, b).tolist(), strict=True
            ):
                p, q, r, s = map(Fraction, (x.real, x.imag, y.real, y.imag))
                if y == 0:
                    self.assertFalse(np.isfinite(got))
                    continue
                exact = [(p * r + q * s) / (r * r + s * s), (q * r - p * s) / (r * r + s * s)]
                size = max(map(abs, exact))
                if size < Fraction(float(info.max)) * Fraction(99, 100):
                    error = max(
                        abs(Fraction(got.real) - exact[0]), abs(Fraction(got.imag) - exact[1])
                    )
                    self.assertLessEqual(
                        error,
                        4 * Fraction(float(info.eps)) * (size + Fraction(float(info.tiny))),
                        (x, y),
                    )

    def test_powers_match_python(self):
        for dtype in COMPLEX:
            a, b = pairs(complexes(dtype, [-3, -1.5, 0, 0.25, 1, 2, 5]))
            for x, y, got in zip(a.tolist(), b.tolist(), call("pow", a, b).tolist(), strict=True):
                if x == 0 and y != 0:
                    self.assertTrue(got == 0 if y.real > 0 else np.isnan(got))
                elif y in (0, 1, 2, 5) and x.real.is_integer() and x.imag.is_integer():
                    self.assertEqual(got, x**y)
                else:
                    assert_allclose(got, x**y, rtol=64 * np.finfo(dtype).eps)
            odd = complexes(dtype, [np.nan, np.inf, 0])
            assert_array_equal(call("pow", odd, np.zeros_like(odd)), 1)


if __name__ == "__main__":
    unittest.main()
