"""XLA is the oracle for the functions that run on NumPy."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxmodel as jm
from jaxmodel.compiled import BATCH, in_batches, persistent_jit, quick_jit
from jaxmodel.compiled.program import Program
from jaxmodel.model.predict import MODELS

TABLE = np.random.default_rng(0).uniform(0.1, 3, (3, 5, 4)).astype(np.float32)
PLACES = np.array([[0, 4], [7, -1], [-9, 2]], np.int32)


def arithmetic(x, i):
    smooth = jnp.exp(-x) + jnp.log1p(x) ** 1.5 / lax.rsqrt(x) - jax.nn.sigmoid(x) * jnp.tanh(x) ** -2
    whole = jnp.round(x * 3) + jnp.ceil(x) % 2 + lax.div(i, 2).sum() + (i // 2).sum() + lax.rem(i, 3).sum()
    return jnp.where((x > 1) & ~(x > 2), smooth, jnp.clip(whole, -2, 3)) + jax.scipy.special.erf(x)


def shapes(x, i):
    padded = lax.pad(x, 1.0, [(1, -1, 0), (2, 1, 1)]).T.reshape(-1)[::3]
    parts = jnp.split(jnp.concatenate([x, x[::-1]], 1), [3], 1)
    return jnp.concatenate([padded, jnp.stack([*parts[0]], 1).cumsum(1).ravel(), lax.cumsum(x[0], reverse=True)])


def lookups(x, i):
    windows = lax.dynamic_slice(x, (i[0], i[1]), (2, 3)).ravel()
    filled = x.at[i].get(mode="fill", fill_value=0.5).ravel()
    return jnp.concatenate([x[i[0]], x[:, i].ravel(), x[i, i], windows, filled, x.ravel()[x.argmax()][None]])


def products(x, i):
    return jnp.einsum("ab,cb->ca", x, x * 2) @ x.max(1) + x.min() * x.prod(1)


def loops(x, i):
    carry, emitted = lax.scan(lambda total, row: (total * 0.5 + row, total[0]), x[0], x, reverse=True)
    return lax.fori_loop(0, 3, lambda turn, value: value * 0.9 + turn, carry) + emitted[:4]


def with_slopes(function):
    def total(x, i):
        return (function(x, i) ** 2).sum()

    return lambda x, i: (function(x, i), jax.grad(total)(x, i), jax.jvp(lambda x: function(x, i), [x], [x])[1])


@pytest.mark.parametrize("function", [arithmetic, shapes, lookups, products, loops])
def test_primitives_agree_with_xla(function):
    batched = jax.vmap(with_slopes(function))
    expected = jax.jit(batched)(TABLE, PLACES)
    results = Program(jax.make_jaxpr(batched)(TABLE, PLACES))([TABLE, PLACES])
    alone = Program(jax.make_jaxpr(with_slopes(function))(TABLE[1], PLACES[1]))([TABLE[1], PLACES[1]])
    for result, one, wanted in zip(results, alone, expected, strict=True):
        assert result.dtype == one.dtype == wanted.dtype
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(one, wanted[1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_and_its_slopes_need_no_compiling(model):
    profile = jm.profile("example:saxpy")

    def both(gpu):
        return jax.grad(lambda gpu: ((p := jm.predict(profile, gpu, model, True)).cycles.sum(), p), has_aux=True)(gpu)

    gpu = jm.gpu("h100")
    assert len(Program(jax.make_jaxpr(both)(gpu))(jax.tree.leaves(gpu))) > len(gpu.parameters)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes a function as a new process would, and counts how often it is traced."""
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path / "cache"))

    def fresh(jit, sort=False):
        def scaled(x, factor):
            fresh.traced += 1
            return {"y": (jnp.sort(x) if sort else x) * factor}

        return jit(scaled, ["factor"])

    fresh.traced = 0
    return fresh


@pytest.mark.parametrize("jit", [quick_jit, persistent_jit])
def test_a_later_run_does_not_trace_unless_the_entry_is_unsound(jit, fresh, tmp_path):
    x = np.arange(3.0)
    for _ in range(2):
        assert fresh(jit)(x, 2)["y"].tolist() == [0, 2, 4]
    assert fresh.traced == 1
    (entry,) = (tmp_path / "cache" / "compiled").iterdir()
    good = entry.read_bytes()
    damages = [b"", good[:-9], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]]
    for count, content in enumerate(damages, 2):
        entry.write_bytes(content)
        assert (fresh(jit)(x, 2)["y"].tolist(), fresh.traced) == ([0, 2, 4], count)
    if hasattr(os, "getuid"):
        entry.chmod(0o666)
        assert (fresh(jit)(x, 2)["y"].tolist(), fresh.traced) == ([0, 2, 4], 5)
    assert fresh(jit)(x, 3)["y"].tolist() == [0, 3, 6]


def test_a_cache_that_cannot_be_written_only_costs_time(fresh, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert fresh(quick_jit)(np.ones(1), 2)["y"].tolist() == [2]


def test_xla_takes_over_for_other_primitives_and_under_transformations(fresh):
    function = fresh(quick_jit, sort=True)
    assert function(np.array([2.0, 1.0]), 2)["y"].tolist() == [2, 4]
    assert jax.grad(lambda x: function(x, 2)["y"][0])(jnp.array([2.0, 1.0])).tolist() == [0, 2]


@pytest.mark.parametrize("count", [1, BATCH, 2 * BATCH + 1])
def test_batches_of_one_size_serve_any_count(count):
    def double(rows):
        assert rows["x"].shape == (BATCH,)
        return 2 * rows["x"]

    assert in_batches(double, {"x": np.arange(count)}).tolist() == list(range(0, 2 * count, 2))
