"""Textures against SciPy's interpolation, and surfaces against NumPy's indexing."""

import numpy as np
import pytest
from scipy import ndimage

import jaxmodel as jm

SCIPY_MODES = {"clamp": "nearest", "wrap": "grid-wrap", "mirror": "reflect", "border": "grid-constant"}


@pytest.fixture
def run(cubin, version):
    return lambda kernel, block, *args: jm.trace(cubin("engine", version), kernel, 1, block, args)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def places(random):
    """Inside and outside, on no texel's edge, and with fractions that a filter's 8 bits hold."""
    return (random.integers(-40, 80, (64, 4)) * 2 + 1).astype(np.float32) / 16


def interpolated(image, at, linear=True, address="clamp"):
    indices = at[:, image.ndim - 1 :: -1].T - 0.5
    return ndimage.map_coordinates(image.astype(float), indices, order=int(linear), mode=SCIPY_MODES[address])


@pytest.mark.parametrize("address", SCIPY_MODES)
@pytest.mark.parametrize("linear", [False, True])
def test_filters_and_address_modes(cubin, random, linear, address):
    image, at, out = random.random((4, 8, 4), np.float32), places(random), np.zeros((64, 4), np.float32)
    texture = jm.texture(image, channels=4, linear=linear, address=address, normalized_coordinates=True)
    jm.trace(cubin("engine"), "sample_2d", 1, 64, [texture, at / np.float32([8, 4, 1, 1]), out])
    np.testing.assert_allclose(out.T, [interpolated(image[..., c], at, linear, address) for c in range(4)], 1e-6)


def test_indices_outside_read_zero(run):
    values, at, out = np.arange(-20, 20, dtype=np.int16), np.zeros((64, 4), np.float32), np.zeros(64, np.int32)
    at[:, 0] = np.arange(-4, 60)
    trace = run("fetch_1d", 64, jm.texture(values), at, out)
    assert (out == np.pad(values, (4, 20))).all()
    assert len(next(trace.chunks()).addresses) == 2 * 3  # each warp's load, fetch and store


@pytest.mark.parametrize(("kernel", "shape"), [("sample_1d", (7,)), ("sample_3d", (3, 5, 6))])
@pytest.mark.parametrize(("dtype", "largest"), [(np.uint8, 255), (np.int16, 32767), (np.float16, 1)])
def test_axes_and_types(run, random, kernel, shape, dtype, largest):
    image = (random.uniform(0 if dtype == np.uint8 else -1, 1, shape) * largest).astype(dtype)
    at, out = places(random), np.zeros(64, np.float32)
    run(kernel, 64, jm.texture(image, linear=True, address="border", normalized_values=largest > 1), at, out)
    np.testing.assert_allclose(out, interpolated(image, at, address="border") / largest, atol=1e-6)


def test_layers_and_gathers(run, random):
    layers, at, out = random.random((3, 5, 6, 2), np.float32), places(random), np.zeros((64, 2), np.float32)
    at[:, 2] = np.arange(64) % 4
    run("sample_layers", 64, jm.texture(layers, channels=2, linear=True), at, out)
    np.testing.assert_allclose(out[:, 1], interpolated(layers[..., 1], at + np.float32([0, 0, 0.5, 0])), 1e-6)
    run("gather_2d", 64, jm.texture(layers[0], channels=2), at, out := np.zeros((64, 4), np.float32))
    corners = np.float32([[-1, 1], [1, 1], [1, -1], [-1, -1]]) / 2
    assert ([interpolated(layers[0, ..., 1], at[:, :2] + corner, linear=False) for corner in corners] == out.T).all()


def test_lanes_name_different_textures(run, random):
    (first, second), out = random.random((2, 8, 4), np.float32), np.zeros(32, np.float32)
    run("either_texture", 32, (jm.texture(first), jm.texture(second)), out)
    assert (out == np.where(np.arange(32) % 3, first.ravel(), second.ravel())).all()


def test_surfaces(run, random):
    source, target = random.integers(-999, 999, (5, 7, 2), np.int16), np.zeros((5, 7, 2), np.int16)
    run("shift_surface", (8, 6), jm.texture(source, channels=2), jm.texture(target, channels=2))
    assert (target[..., 0] == source[:, [0, *range(6)], 0]).all()
    assert (target[..., 1] == np.pad(source[1:, :, 1], ((0, 1), (0, 0)))).all()


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (np.zeros(4), {}, "of up to 32 bits"),
        (np.zeros((4, 3), "f4"), {"channels": 4}, "then one for its 2 or 4 channels"),
        (np.zeros(4, "f4"), {"address": "repeat"}, "one of wrap, clamp"),
        (np.zeros(4, "u1"), {"linear": True}, "only with normalized_values"),
    ],
)
def test_wrong_textures(array, options, expected):
    with pytest.raises(jm.InputError, match=expected):
        jm.texture(array, **options)
