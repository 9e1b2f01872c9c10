"""Inputs that every rank can compute for every other, and what reducing them must give."""

import numpy as np
import torch

INTEGERS = [getattr(torch, f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
NARROW_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16]
FLOATS = [*NARROW_FLOATS, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*INTEGERS, torch.bool, *FLOATS, *COMPLEX]


def sample(rank, shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rank)
    shape = shape if isinstance(shape, tuple) else (shape,)
    if dtype in FLOATS:
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)
    if dtype in COMPLEX:
        return torch.randn(shape, generator=generator, dtype=dtype)
    values = torch.randint(-100, 100, shape, generator=generator)
    return values > 0 if dtype == torch.bool else values.to(dtype)


def fold(combine, values):
    """The one order."""
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    return combine(fold(combine, values[:half]), fold(combine, values[half:]))


def total(ranks, shape):
    return fold(torch.add, [sample(rank, shape) for rank in range(ranks)])


def has_meaning(op, dtype):
    if op in ("BAND", "BOR", "BXOR"):
        return dtype in INTEGERS or dtype == torch.bool
    return dtype != torch.bool or op not in ("AVG", "PREMUL_SUM")


def factor(rank):
    return float(rank + 2)


def _complex_product(a, b):
    # NumPy's own may use FMA.
    product = np.empty_like(a)
    product.real = a.real * b.real - a.imag * b.imag
    product.imag = a.real * b.imag + a.imag * b.real
    return product


def reduced(op, tensors):
    """`op` is the name of a ReduceOp."""
    dtype = tensors[0].dtype
    values = [(t.float() if dtype in NARROW_FLOATS else t).numpy() for t in tensors]
    own = values[0].dtype
    if op == "PREMUL_SUM":
        result = fold(np.add, [v * own.type(factor(rank)) for rank, v in enumerate(values)])
    elif op == "AVG" and dtype in INTEGERS:
        wide = np.uint64 if own.kind == "u" else np.int64
        result = (sum(v.astype(wide) for v in values) // wide(len(values))).astype(own)
    elif op == "AVG":
        parts = fold(np.add, values).view(values[0].real.dtype)
        result = (parts / parts.dtype.type(len(values))).view(own)
    else:
        combine = {
            "SUM": np.add,
            "PRODUCT": _complex_product if dtype in COMPLEX else np.multiply,
            "MIN": np.minimum,
            "MAX": np.maximum,
            "BAND": np.bitwise_and,
            "BOR": np.bitwise_or,
            "BXOR": np.bitwise_xor,
        }
        result = fold(combine[op], values)
    return torch.from_numpy(result).to(dtype)


def same_bits(a, b):
    def bits(tensor):
        return (
            torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).flatten().view(torch.uint8)
        )

    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(bits(a), bits(b))
