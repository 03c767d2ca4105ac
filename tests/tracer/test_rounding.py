"""Fused multiply-adds and conversions against exact fractions, over all exponents and in all four directions."""

from bisect import bisect_right
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import jaxmodel as jm

COUNT = 256
HARD = {
    "float32": [(1 + 2**-12, 1 + 2**-12, 2**-100)],  # a tie but for the addend, which rounding twice would lose
    "float64": [(1 + 2**-27, 1 + 2**-26, 2**-900), (1.5e308, 2.0, -1.4e308 * 1.25), (1e-200, -1e-200, 1.0)],
}


def in_four_directions(true, dtype):
    """By a search among the format's numbers, which ascend with their bits."""
    limits, unsigned = ml_dtypes.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    infinity = int(np.array(np.inf, dtype).view(unsigned))

    def exactly(bits):
        return 2**limits.maxexp if bits == infinity else Fraction(float(np.array(bits, unsigned).view(dtype)))

    inner = bisect_right(range(infinity), abs(true), key=exactly) - 1
    outer = inner + (exactly(inner) != abs(true))
    nearest = min(inner, outer, key=lambda bits: (abs(exactly(bits) - abs(true)), bits % 2))
    sides = (outer, inner) if true < 0 else (inner, outer)
    return np.array([nearest, *sides, inner], unsigned).view(dtype).astype(float) * (-1 if true < 0 else 1)


def spread_over(target, dtype, random):
    """From below the target's subnormals to past its largest number. Few digits make for ties."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, COUNT, dtype) >> random.integers(
            0, limits.bits + 1, COUNT, dtype
        )
    limits = ml_dtypes.finfo(target)
    digits = random.integers(limits.nmant, limits.nmant + 6, COUNT)
    significands = np.round(random.uniform(-1, 1, COUNT) * 2.0**digits) / 2.0**digits
    highest = min(limits.maxexp + 3, np.finfo(dtype).maxexp)
    return np.ldexp(significands, random.integers(limits.minexp - limits.nmant - 3, highest, COUNT)).astype(dtype)


@pytest.mark.parametrize("name", HARD)
def test_fused_multiply_add(cubin, name):
    dtype, random = np.dtype(name), np.random.default_rng(0)
    a, b, c = (spread_over(dtype, dtype, random) for _ in range(3))
    b[::2] = random.uniform(-1, 1, COUNT // 2)
    c[::4] = -a[::4] * b[::4]  # all but the product's rounding error cancels
    for row, values in enumerate(HARD[name]):
        a[row], b[row], c[row] = values
    jm.trace(cubin("rounding"), f"fused_{name}", 1, COUNT, [a, b, c, out := np.zeros((COUNT, 4), dtype)])
    exact = (
        Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    )
    np.testing.assert_array_equal(out, [in_four_directions(true, dtype) for true in exact])


@pytest.mark.parametrize(
    "kernel",
    [
        *("float64_to_float32", "float32_to_float16", "float32_to_bfloat16", "uint64_to_float64"),
        *(f"{whole}_to_float32" for whole in ("int32", "uint32", "int64", "uint64")),
    ],
)
@pytest.mark.parametrize("version", [75, 90])
def test_conversion(cubin, kernel, version):
    origin, target = map(np.dtype, kernel.split("_to_"))
    values = spread_over(target, origin, np.random.default_rng(1))
    jm.trace(
        cubin("rounding", version), kernel, 1, COUNT, [values, values, values, out := np.zeros((COUNT, 4), target)]
    )
    np.testing.assert_array_equal(out.astype(float), [in_four_directions(Fraction(x), target) for x in values.tolist()])
