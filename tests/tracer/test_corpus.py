"""The corpus's applications: their results against NumPy, and their traces against the corpus's own."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special

import jaxmodel as jm
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.schema import UNIFORM_REGISTER, Space

LAUNCHES = (Path(__file__).resolve().parents[2] / "bench/launches.txt").read_text().splitlines()
LAUNCHES = {line.split()[1]: line.split() for line in LAUNCHES if not line.startswith("#")}
UNLIKE = {"reduce_shuffle", "gelu_half2", "wavefront_alignment"}  # strides follow the grid; a guard follows the data

random = np.random.default_rng(0)


def real(*shape, dtype=np.float32):
    return random.uniform(0.1, 1, shape).astype(dtype)


def empty(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def run(cubin):
    return lambda source, kernel, grid, block, *args, **more: jm.trace(cubin(source), kernel, grid, block, args, **more)


def first_block(trace):
    """Each step of block 0: its instruction and mask, and the shape of its access; as far as a text trace tells."""
    chunk = next(trace.chunks())
    count = to_numpy(chunk.warps["steps"])[to_numpy(chunk.warps["block"]) == 0].sum()
    code = [
        (row["pc"], row["opcode"], [n for n in row["destinations"] + row["sources"] if n < UNIFORM_REGISTER])
        + ((row["space"], row["width"]) if row["space"] != Space.CONSTANT else ())
        for row in chunk.code.to_pylist()
    ]
    steps, step = chunk.steps[:count].to_pydict(), to_numpy(chunk.addresses["step"])
    space = to_numpy(chunk.code["space"])[to_numpy(chunk.steps["code"])[step]]
    accesses = chunk.addresses.filter((step < count) & (space != Space.CONSTANT)).to_pydict()
    patterns = chunk.patterns[: max(accesses["pattern"]) + 1].to_pylist()
    places = [base % 128 for base in accesses["base"]]
    return (
        [code[n] for n in steps["code"]],
        steps["mask"],
        accesses["step"],
        places,
        [patterns[n] for n in accesses["pattern"]],
    )


@pytest.mark.parametrize("name", sorted(set(LAUNCHES) - UNLIKE))
@pytest.mark.slow
def test_first_block_equals_the_corpus_trace(run, shared, name):
    if not version("nvidia-cuda-nvcc").startswith("13.0."):
        pytest.skip("the corpus was compiled by nvcc 13.0")
    source, _, _, block, dynamic, *arguments = LAUNCHES[name]
    ours = run(source, name, 1, block, *arguments, shared=int(dynamic))
    (theirs,) = jm.open_traces(shared / "corpus/traces" / name)
    for field in ("registers", "shared_bytes", "block", "name"):
        assert getattr(ours.launch, field) == getattr(theirs.launch, field)
    for found, expected in zip(first_block(ours), first_block(theirs), strict=True):
        assert next(((n, a, b) for n, (a, b) in enumerate(zip(found, expected, strict=True)) if a != b), None) is None


@pytest.mark.parametrize(
    ("kernel", "grid", "block", "dtype", "tolerance"),
    [
        ("gemm_naive", (8, 8), (16, 16), np.float32, 1e-6),
        ("gemm_tiled", (4, 4), (32, 32), np.float32, 1e-6),
        ("gemm_register_blocked", 1, 256, np.float32, 1e-6),
        ("gemm_fp64", (2, 2), 256, np.float64, 1e-14),
        ("gemm_wmma", (2, 2), 128, np.float16, 1e-6),
        ("gemm_mma_pipelined", 1, 256, np.float16, 1e-6),
    ],
)
def test_matrix_products(run, kernel, grid, block, dtype, tolerance):
    a, b, c = (
        real(128, 96, dtype=dtype),
        real(96, 128, dtype=dtype),
        empty(128, 128, dtype=np.promote_types(dtype, "f")),
    )
    run("linear_algebra", kernel, grid, block, a, b.T.copy() if dtype == np.float16 else b, c, 128, 96)
    close(c, a.astype(float) @ b.astype(float), tolerance)


def test_saxpy(run):
    x, y = real(1000), real(1000)
    expected = 2.5 * x + y
    run("linear_algebra", "saxpy", 4, 256, 2.5, x, y, 1000)
    close(y, expected)


@pytest.mark.parametrize(("kernel", "grid"), [("transpose_naive", (2, 8)), ("transpose_padded", (2, 2))])
def test_transposes(run, kernel, grid):
    a, out = real(64, 64), empty(64, 64)
    run("linear_algebra", kernel, grid, (32, 8), a, out, 64)
    assert (out == a.T).all()


def test_lu_batched(run):
    matrices = real(7, 7, 64)
    expected = matrices.transpose(2, 0, 1) + 12 * np.eye(7)
    run("linear_algebra", "lu_batched", 1, 64, matrices, 12, 7, 64)
    factors = matrices.transpose(2, 0, 1)
    close((np.tril(factors, -1) + np.eye(7)) @ np.triu(factors), expected)


def test_reductions(run):
    values, sums = real(3, 512), empty(3)
    run("primitives", "reduce_shared_tree", 3, 256, values, sums, shared=1024)
    close(sums, values.sum(1))
    run("primitives", "reduce_shuffle", 1, 128, values, sums := empty(1), 384)
    close(sums, values.sum())


def test_scan_and_sort(run):
    keys, sums = random.integers(-999, 999, (2, 1024), np.int32), empty(2, 1024, dtype=np.int32)
    run("primitives", "scan_block", 2, 1024, keys, sums)
    assert (sums == keys.cumsum(1)).all()
    expected = np.sort(keys)
    run("primitives", "bitonic_sort", 2, 512, keys)
    assert (keys == expected).all()


def test_fft(run):
    signals = real(2, 2048).view(np.complex64)
    expected = np.fft.fft(signals)
    run("primitives", "fft_shared", 2, 256, signals)
    close(signals, expected, 1e-3)


def test_heat_stencil(run):
    a, out = real(64, 64), empty(64, 64)
    run("stencils", "stencil_2d_5pt", (2, 8), (32, 8), a, out, 64)
    close(out, np.pad(0.6 * a[1:-1, 1:-1] + 0.1 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]), 1))


def test_convolutions(run):
    image, weights, out = real(36, 36), real(5, 5), empty(32, 32)
    run("stencils", "convolution_5x5", (2, 2), (16, 16), image, out, 32, variables={"filter_5x5": weights})
    close(out, (np.lib.stride_tricks.sliding_window_view(image, (5, 5)) * weights).sum((2, 3)))
    image, taps = real(40, 40), special.comb(8, np.arange(9)) / 256
    run("stencils", "blur_separable", 1, (32, 8), image, out, 32)
    close(out, np.lib.stride_tricks.sliding_window_view(image, (9, 9)) @ taps @ taps)


def test_softmax_and_layer_norm(run):
    x, out, affine = real(4, 768), empty(4, 768), real(768, 2)
    run("learning", "softmax_rows", 4, 128, x, out, 768)
    close(out * 768, special.softmax(x, axis=1) * 768)
    run("learning", "layer_norm", 1, 128, x, affine, out)
    close(out, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * affine[:, 0] + affine[:, 1])


def test_gelu(run):
    x, out = real(500, dtype=np.float16) * 4 - 2, empty(500, dtype=np.float16)
    run("learning", "gelu_half2", 2, 64, x, out, 250)
    close(out, x * special.ndtr(x), 3e-3)


def test_attention(run):
    q, k, v, out = real(32, 64), real(64, 32), real(64, 32), empty(32, 64)
    run("learning", "attention_fused", 1, 64, q, k, v, out, 64)
    close(out.T, special.softmax(q.T @ k.T / 32**0.5, axis=1) @ v)


def test_nbody(run):
    bodies, out = real(128, 4), empty(128, 4)
    run("physics", "nbody_tiled", 1, 128, bodies, out, 128)
    gaps = (bodies[None, :, :3] - bodies[:, None, :3]).astype(float)
    close(out[:, :3], (gaps * (bodies[:, 3] * (1e-4 + (gaps**2).sum(2)) ** -1.5)[..., None]).sum(1), 1e-3)


def test_black_scholes(run):
    s, k, t, calls, puts = real(128) * 60, real(128) * 60, real(128) * 5, empty(128), empty(128)
    run("physics", "black_scholes", 1, 128, s, k, t, calls, puts, 0.02, 0.3)
    d1 = (np.log(s / k) + 0.065 * t) / (0.3 * np.sqrt(t))
    close(calls, s * special.ndtr(d1) - k * np.exp(-0.02 * t) * special.ndtr(d1 - 0.3 * np.sqrt(t)), 1e-4)


def test_lennard_jones(run):
    positions, forces = real(64, 3, dtype=float) * 6, empty(64, 3, dtype=float)
    neighbours = (np.arange(64) + np.arange(1, 9)[:, None]).astype(np.int32) % 64
    run("physics", "lennard_jones", 1, 64, positions, neighbours, forces, 64, 8, 6, 5)
    gaps = (positions - positions[neighbours] + 3) % 6 - 3
    r2 = (gaps**2).sum(2, keepdims=True)
    close(forces, (gaps * (r2 < 5) * r2**-4 * (48 * r2**-3 - 24)).sum(0), 1e-10)


@pytest.mark.parametrize(("kernel", "grid"), [("spmv_csr_scalar", 2), ("spmv_csr_vector", 64)])
def test_sparse_products(run, kernel, grid):
    matrix, x, y = sparse.csr_array(real(128, 128) * (real(128, 128) < real(128, 1))), real(128), empty(128)
    run("irregular", kernel, grid, 64, matrix.indptr, matrix.indices, matrix.data, x, y)
    close(y, matrix @ x)


def test_binary_search(run):
    table, keys, found = np.arange(0, 3000, 3, np.int32), random.integers(0, 3100, 96, np.int32), empty(96, dtype="i4")
    run("irregular", "binary_search", 1, 96, table, 1000, keys, found)
    assert (found == np.searchsorted(table, keys)).all()


def test_histograms(run):
    samples, bins = random.integers(0, 256, 2048, np.uint8), empty(256, dtype=np.uint32)
    run("irregular", "histogram_shared", 3, 256, samples, bins, 2048)
    assert (bins == np.bincount(samples, minlength=256)).all()
    run("irregular", "histogram_global", 2, 1024, samples.astype(np.int32), bins)
    assert (bins == 2 * np.bincount(samples, minlength=256)).all()
