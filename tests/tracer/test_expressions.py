"""Every arithmetic instruction, through the expressions that compile to it."""

from pathlib import Path

import numpy as np
import pytest
from expressions import EXPRESSIONS, source

import jaxmodel as jm
from jaxmodel.traces.architectures import ARCHITECTURES


@pytest.fixture(scope="module")
def maps(version):
    from jaxmodel.tracer.compile import compiler

    return compiler.build(
        source(), ARCHITECTURES[version], None, compiler.Options(includes=[Path(__file__).parent / "kernels"])
    ).cubin


def inputs(dtype, random):
    if dtype.kind not in "iu":
        return random.uniform(-7.9, 7.9, 128).astype(dtype)
    limits = np.iinfo(dtype)
    values = random.integers(limits.min + 1, limits.max, 128, dtype)
    values[:32] >>= random.integers(0, limits.bits, 32, dtype)
    values[:3] = random.permutation(np.array([0, 1, limits.max], dtype))
    return values


@pytest.mark.parametrize("index", range(len(EXPRESSIONS)), ids=[f"{e[0]}>{e[1]}: {e[2]}" for e in EXPRESSIONS])
def test_expression(maps, index):
    kind, result, _, answer, tolerance = EXPRESSIONS[index]
    random = np.random.default_rng(index)
    a, b, c = (inputs(np.dtype(kind), random) for _ in range(3))
    out = np.zeros(128, result)
    jm.trace(maps, f"map_{index}", 2, 64, [a, b, c, out])
    with np.errstate(all="ignore"):
        expected = np.asarray(answer(a, b, c))
        if tolerance:
            np.testing.assert_allclose(out.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance / 64)
        else:
            np.testing.assert_array_equal(out, expected.astype(result))
