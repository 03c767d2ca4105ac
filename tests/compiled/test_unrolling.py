"""Native code against XLA's, primitive by primitive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.scipy.special import erf

from jaxmodel.compiled.batches import is_native
from jaxmodel.compiled.mapping import mapped

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) % 3 - 1
TYPES = tuple(jax.core.ShapedArray(shape, np.float32) for shape in [(3, 4), ()])


def arithmetic(x, y):
    return [x + y, x - y, x * y, x / y, -x, abs(x), x**3, y**-2, jnp.square(x), jnp.sign(x), 0 / (1 + abs(y)), x * 1]


def rounding(x, y):
    whole = (3 * x).astype(int)
    return [jnp.floor(x), jnp.ceil(x), jnp.round(x), whole, whole * 2 - 1, abs(whole), whole + y, x.astype(bool) * y]


def elementary(x, y):
    size = abs(x[0]) + 0.5
    of_size = [f(size) for f in (jnp.sqrt, lax.rsqrt, jnp.log, jnp.log2, jnp.log10, jnp.log1p)]
    return [*of_size, size**y, *(f(y) for f in (jnp.exp, jnp.exp2, jnp.expm1, jnp.sin, jnp.cos, jnp.tanh, erf))]


def choices(x, y):
    odd = jnp.where(x > 2, jnp.nan, x)
    logic = [(x > y) & (x < 2), (x <= y) | ~(x == 1), (x >= y) ^ (x != 0), jnp.isnan(odd), jnp.isfinite(odd / y)]
    extremes = [jnp.maximum(odd, y), jnp.maximum(y, odd), jnp.minimum(y, odd), lax.clamp(-1.0, x, 1.0)]
    branch = lax.switch((y > 0) + 1 * (y > 1), [jnp.negative, jnp.abs, jnp.zeros_like], x)
    return [*logic, *extremes, branch, jax.nn.sigmoid(y), jax.nn.softplus(y), (odd * y).argmax(0), (x * y).argmin(1)]


def reductions(x, y):
    x = x * y
    sums = [x.sum(), x.sum(0), x.prod(1), x.max(0), x.min(), (x > 0).any(1), (x > 0).all(0)]
    return [*sums, x @ WEIGHTS.T, x.T @ x, jnp.einsum("ij,ij->i", x, x), jnp.einsum("ij,ik->ijk", x, x)]


def moves(x, y):
    x = x + y
    joined = [jnp.concatenate([x, x[:1]]), jnp.stack([x[0], x[1]], 1), *jnp.unstack(x), *jnp.split(x, [1], 1)]
    padded = [jnp.pad(x, 1), lax.pad(x, y, [(-1, 2, 1), (0, -1, 0)])]
    return [*joined, *padded, x.T, x[::-1], x[:, 1::2], x.reshape(2, 6), x[None].squeeze(), jnp.arange(4) * y]


def look_ups(x, y):
    index, found = (2 * y).astype(int), []
    for table in (x, x * y, x[1:], x[:2], jnp.asarray(WEIGHTS)):  # an argument, parts of it, and what is made
        found += [table[index], table[index, 1 - index], table[index + np.array([0, 1]), 1:3], table[np.array([1, 0])]]
        found += [
            table.at[index + np.arange(2)].get(mode="fill", fill_value=7),
            lax.dynamic_slice(table, (1, index), (1, 2)),
        ]
    return [*found, jax.vmap(lambda row, i: row[i])(x, index + jnp.arange(3))]


def slopes(x, y):
    def total(x, y):
        return (jnp.maximum(x[np.array([0, 2, 2]), 1:], y) ** 2).sum() + (x @ WEIGHTS.T * y)[1].sum()

    return jax.grad(total, (0, 1))(x, y)


@pytest.mark.parametrize("function", [arithmetic, rounding, elementary, choices, reductions, moves, look_ups, slopes])
def test_native_code_gives_what_xla_does(function):
    native, oracle = mapped(function, TYPES), jax.jit(jax.vmap(function))
    assert is_native(native.routine)

    @given(st.integers(0, 2**32), st.sampled_from([((), ()), ((2,), (11, 1)), ((11, 2), (2,))]))
    def agree(seed, axes):
        random = np.random.default_rng(seed)
        x, y = np.float32(random.integers(-12, 12, (*axes[0], 3, 4)) / 4), np.float32(random.normal(0, 1.5, axes[1]))
        each = np.broadcast_to(x, (11, 2, 3, 4)).reshape(22, 3, 4), np.broadcast_to(y, (11, 2)).ravel()
        for found, right in zip(native.on_host(x, y), oracle(*each), strict=True):
            right = np.asarray(right).reshape(11, 2, *right.shape[1:])
            assert found.dtype == right.dtype
            np.testing.assert_allclose(np.broadcast_to(found, right.shape), right, rtol=2e-5, atol=2e-5)

    agree()


@pytest.mark.parametrize("index", [np.nan, np.inf, -np.inf, 3e9, -3e9])
def test_no_index_reads_beyond_its_table(index):
    def unchecked(x, y):
        return x.at[y.astype(int)[None]].get(mode="promise_in_bounds")[0]

    rows = mapped(unchecked, TYPES).on_host(WEIGHTS, np.full((3, 1), index))
    assert all(row.tolist() in WEIGHTS.tolist() for row in rows[:, 0])


def test_what_cannot_be_unrolled_runs_in_xla():
    median = mapped(lambda x, y: jnp.sort(x.ravel() * y)[6], TYPES)
    x = np.arange(24.0).reshape(2, 3, 4)
    assert not is_native(median.routine)
    assert median.on_host(x, np.array([[1.0], [2.0], [-1.0]])).tolist() == [[6, 18], [12, 36], [-5, -17]]
    assert jax.grad(lambda y: median(x, y).sum())(1.0) == 24


def test_it_follows_jax_into_64_bits():
    with jax.enable_x64():
        doubled = mapped(lambda x, y: jnp.log1p(x[(y > 0) * 1].astype(float) * 1e-12), TYPES)
        np.testing.assert_allclose(doubled.on_host(WEIGHTS, np.ones((2, 1)))[1, 0], WEIGHTS[1] * 1e-12, rtol=1e-6)
