"""TMA, clusters and sparse products, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel.errors import InputError


@pytest.fixture
def run(cubin):
    return lambda kernel, *args, version=90, **launch: jm.trace(cubin("hopper", version), kernel, args=args, **launch)


def numbered(*shape, dtype=np.float32):
    return (1 + np.arange(np.prod(shape)) % 2000).astype(dtype).reshape(shape)


def window(array, corner, box, fill=0):
    padded = np.pad(array, 256 if array.ndim < 3 else 16, constant_values=fill)
    margin = (len(padded) - len(array)) // 2
    return padded[tuple(slice(margin + first, margin + first + side) for first, side in zip(corner, box, strict=True))]


def swizzled(box, span):
    """Row r of each 128 bytes has its pieces of 16 bytes exchanged by r, within each span."""
    pieces = np.ascontiguousarray(box).view("V16").reshape(-1, 8)
    order = np.arange(8) ^ np.arange(len(pieces))[:, None] % max(span // 16, 1)
    return np.take_along_axis(pieces, order, 1).view(box.dtype).reshape(box.shape)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("corner", [(3, 8), (-5, -8), (30, 96), (500, 0)])
def test_a_box_is_loaded_swizzled_and_with_zeros_outside(run, swizzle, corner):
    array, box = numbered(37, 104, dtype=np.float16)[:, :101], (32, swizzle // 2 or 24)
    out = np.ones(box, np.float16)
    run("load_2d", jm.tensor_map(array, box, swizzle=swizzle), *corner[::-1], out.nbytes, out)
    assert (out == (swizzled(window(array, corner, box), swizzle) if corner[0] < 99 else 0)).all()


@pytest.mark.parametrize("version", [90, 120])
def test_a_box_of_three_axes_is_filled_with_nan(run, version):
    array, out = numbered(5, 6, 12), np.zeros((3, 5, 8), np.float32)
    trace = run("load_3d", jm.tensor_map(array, out.shape, nan_fill=True), 8, -1, 3, out.nbytes, out, version=version)
    np.testing.assert_array_equal(out, window(array, (3, -1, 8), out.shape, np.nan))
    assert jm.profile(trace).arrays.demand.sectors[0, 4] == 2 * 4  # only what lies inside is read


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("add", [False, True])
def test_a_stored_box_is_clipped(run, dtype, add):
    whole = np.ones((9, 64), dtype)
    box = (numbered(8, 64 // whole.itemsize) % 100).astype(dtype)
    expected = whole.copy()
    expected[4:, 56:61] = box[:5, :5] + add
    run("store_2d", jm.tensor_map(whole[:, :61], box.shape, swizzle=64), 56, 4, box.nbytes, swizzled(box, 64), add)
    assert (whole == expected).all()


def test_runs_of_bytes_are_copied_and_added(run):
    data, copy, total = numbered(300), np.zeros(300, np.float32), np.ones(300, np.float32)
    run("runs", data, copy, total, 4 * 292)
    assert (copy[:292] == data[:292]).all() and (total == 1 + copy).all() and not copy[292:].any()


def test_a_kernel_can_rewrite_a_map(run):
    first, other, out = np.zeros((16, 8), np.float32), numbered(16, 8), np.zeros((4, 8), np.float32)
    run("retargeted", jm.tensor_map(first, (1, 8)), other, np.zeros(128, np.uint8), out.nbytes, out)
    assert (out == other[:8:2]).all()


def test_a_multicast_reaches_both_blocks_and_is_read_once(run):
    array, out = numbered(16, 32), np.zeros((4, 8, 32), np.float32)
    trace = run("multicast", jm.tensor_map(array, (4, 32)), 4, 512, out, grid=4)
    assert (out == array.reshape(2, 8, 32).repeat(2, axis=0)).all()
    assert jm.profile(trace).arrays.demand.sectors[0, 4] == array.nbytes / 32


def test_warps_change_their_registers(run):
    run("specialised", x := np.zeros(384, np.float32), block=384)
    assert x.all()


@pytest.mark.parametrize(("version", "cluster"), [(90, (1, 1)), (90, (2, 3)), (120, (1, 2))])
def test_blocks_reach_each_others_shared_memory(run, version, cluster):
    out, (width, height) = np.zeros((24, 6), np.uint32), cluster
    trace = run("neighbours", out, grid=(4, 6), block=1, cluster=cluster, version=version)
    members = np.arange(24).reshape(6 // height, height, -1, width).swapaxes(1, 2).reshape(-1, width * height)
    assert (out[members, :4] == np.roll(members, -1, axis=1)[..., None]).all()
    assert (out[members[:, 0], 4] == members.sum(axis=1)).all()
    assert (out[:, 5] == np.arange(24) // 4 // height).all()
    assert trace.launch.cluster == width * height


def test_a_sample_holds_whole_clusters(run):
    trace = run("neighbours", np.zeros((64, 6), np.uint32), grid=(4, 16), block=1, cluster=(1, 2), blocks=7)
    blocks = np.concatenate([chunk.warps["block"] for chunk in trace.chunks()])
    assert trace.sampled and len(blocks) == 8 and (blocks[1::2] == blocks[::2] + 1).all()


def test_a_tensor_map_can_be_typed(run):
    out = np.zeros((2, 8), np.float32)
    run("load_2d", "map:2x8:swizzle32:arange:float32:4x16", 8, 1, 64, out)
    assert (out == np.arange(64).reshape(4, 16)[1:3, 8:]).all()


def test_tcgen05_is_refused_by_name():
    source = '__global__ void k(int* x) { asm volatile("tcgen05.shift.cta_group::1.down [%0];" :: "r"(*x)); }'
    with pytest.raises(InputError, match="does not support tcgen05"):
        jm.trace(source, args=["zeros:int32:1"], gpu="b200")


def test_faults_are_named(run):
    array, out = numbered(8, 8), np.zeros(64, np.uint32)
    for message, attempt in {
        "endless loop or wait": lambda: run("short_of_bytes", array, out),
        "no tensor map of this copy's rank": lambda: run("load_2d", np.zeros(128, np.uint8), 0, 0, 256, out),
        "misaligned read": lambda: run("load_2d", jm.tensor_map(array, (2, 4)), 1, 0, 32, out),
        "out of bounds: a read": lambda: run("runs", array, out.view("f4"), out.view("f4"), 512),
        "do not divide a grid": lambda: run("neighbours", out, grid=3, cluster=2),
        r"compiled for a cluster of \(2, 1, 1\)": lambda: run("multicast", grid=4, cluster=4),
        "multiple of 16 bytes, not 12": lambda: jm.tensor_map(array, (2, 3)),
        "strides must be multiples": lambda: jm.tensor_map(numbered(8, 9), (2, 4)),
        "a whole number for each axis": lambda: jm.tensor_map(array, (4,)),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("kernel", "dtype", "version"),
    [
        ("sparse_halves", np.float16, 90),
        ("sparse_group", np.float16, 90),
        ("sparse_bytes", np.int8, 90),
        ("sparse_fp8", ml_dtypes.float8_e4m3fn, 120),
    ],
)
def test_sparse_products(run, kernel, dtype, version):
    """The layouts are those of CuTe's traits for these instructions."""
    random, depth = np.random.default_rng(0), 64 // np.dtype(dtype).itemsize
    kept, b = random.integers(-8, 8, (16, depth // 4, 2)), random.integers(-8, 8, (8, depth))
    places = np.sort(random.random((16, depth // 4, 4)).argsort()[..., :2])
    a = np.zeros((16, depth // 4, 4))
    np.put_along_axis(a, places, kept, 2)

    def registers(matrix):  # [lane, register]
        words = matrix.astype(dtype).reshape(len(matrix), -1).view(np.uint32).reshape(len(matrix) // 8, 8, -1, 4)
        return np.ascontiguousarray(words.transpose(1, 3, 2, 0)).reshape(32, 4)

    nibbles = (places[..., 0] | places[..., 1] << 2).reshape(2, 8, 2, -1)  # [band, row, half of the depth, group]
    if depth == 32:  # the selector chooses lanes 2 and 3 of each four
        by_lane = np.concatenate([np.zeros((8, 2, 8), int), nibbles.transpose(1, 2, 0, 3).reshape(8, 2, 8)], axis=1)
    else:
        by_lane = nibbles.transpose(1, 2, 0, 3)
    metadata = (by_lane.reshape(32, 8) << 4 * np.arange(8)).sum(axis=1).astype(np.uint32)
    d = np.ones((8, 4, 2, 2), np.int32 if dtype == np.int8 else np.float32)
    in_group = kernel == "sparse_group"
    right = jm.tensor_map(b.astype(dtype), b.shape, swizzle=64) if in_group else registers(b)
    run(kernel, registers(kept), right, metadata, d, version=version, block=128 if in_group else 32)
    assert (d.transpose(2, 0, 1, 3).reshape(16, 8) == 1 + a.reshape(16, -1) @ b.T).all()
