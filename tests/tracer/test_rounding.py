"""Fused multiply-adds against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

MODES = {"nearest": "rn", "down": "rd", "up": "ru", "zero": "rz"}
SINGLES, DOUBLES = (st.floats(width=width, allow_nan=False, allow_infinity=False) for width in (32, 64))


def check(dtype, direction, *values):
    from expressions import rounded

    from jaxmodel.tracer.instructions import rounding

    a, b, c = map(Fraction, values)
    assume(float(np.finfo(dtype).tiny) < abs(a * b + c) < float(np.finfo(dtype).max) / 2)
    arrays = [np.array([value], dtype) for value in values]
    with np.errstate(all="ignore"):
        found = (rounding.fused_single if dtype == np.float32 else rounding.fused_double)(*arrays, direction)
    assert found == rounded(lambda a, b, c: a * b + c, MODES[direction])(*arrays)


@pytest.mark.parametrize("direction", MODES)
@given(SINGLES, SINGLES, SINGLES)
@example(1 + 2**-12, 1 + 2**-12, 2**-100)  # a tie but for the addend, which rounding twice would lose
def test_single(direction, a, b, c):
    check(np.float32, direction, a, b, c)


@pytest.mark.parametrize("direction", MODES)
@given(DOUBLES, DOUBLES, DOUBLES)
@example(1 + 2**-27, 1 + 2**-26, 2**-900)
@example(1.5e308, 2.0, -1.4e308 * 1.25)
@example(1e-200, -1e-200, 1.0)
def test_double(direction, a, b, c):
    check(np.float64, direction, a, b, c)
