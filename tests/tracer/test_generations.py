"""Instructions that only some generations have."""

import ml_dtypes
import numpy as np
import pytest

import jaxmodel as jm


@pytest.fixture
def run(cubin):
    def opcodes(version, kernel, *args):
        trace = jm.trace(cubin("generations", version), kernel, args=args)
        return " ".join(next(trace.chunks()).code["opcode"].to_pylist())

    return opcodes


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_products_of_four_bits(run, random):
    a, b, d = random.integers(-8, 8, (8, 32)), random.integers(0, 16, (8, 32)), np.ones((8, 8), np.int32)
    packed = [(x[:, 0::2] & 15 | x[:, 1::2] << 4).astype(np.uint8).view(np.uint32) for x in (a, b)]
    assert "IMMA.8832" in run(89, "nibble_product", *packed, d)
    assert (d == 1 + a @ b.T).all()


@pytest.mark.parametrize(("version", "opcode"), [(89, "QMMA"), (90, "HMMA")])
def test_products_of_fp8(run, random, version, opcode):
    a, b, d = random.integers(-8, 8, (16, 32)), random.integers(-8, 8, (8, 32)), np.ones((16, 8), np.float32)
    packed = a.astype(ml_dtypes.float8_e4m3fn).view(np.uint32), b.astype(ml_dtypes.float8_e5m2).view(np.uint32)
    assert opcode in run(version, "fp8_product", *packed, d)
    assert (d == 1 + a @ b.T).all()


def test_pairs_of_singles(run, random):
    a, b = before = random.integers(-99, 99, (2, 32, 2))
    assert "FFMA2" in run(100, "pairs_of_singles", x := before.astype(np.float32), 3)
    assert (x == [3 * a + a * b[:, ::-1], a - b]).all()


def test_accesses_of_256_bits(run, random):
    before = random.random((32, 4))
    assert ".256" in run(100, "reverse_256_bits", x := before.copy())
    assert (x == before[:, ::-1] * [1, 2, 1, 1] + [0, 0, 0, 1]).all()
