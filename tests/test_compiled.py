import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel import compiled
from jaxmodel.compiled import BATCH, in_batches, persistent_jit


def test_quick_code_predicts_as_ordinary_code_does():
    profile, gpu = jm.profile(["example:saxpy", "example:bfs_frontier"]), jm.gpu("h100")
    ordinary = jax.jit(lambda gpu: jm.predict(profile, gpu).cycles)(gpu)
    np.testing.assert_allclose(jm.predict(profile, gpu).cycles, ordinary, rtol=1e-5)


def test_quick_code_keeps_transposes():
    def product(x, y):
        return (x + 1).transpose(1, 2, 0)[..., None] * y

    x, y = np.arange(16.0).reshape(2, 8, 1), np.arange(32.0).reshape(8, 1, 2, 2)
    assert np.array_equal(persistent_jit(product, quick=True)(x, y), product(x, y))


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes a function as a new process would, and counts how often it is traced."""
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path / "cache"))

    def fresh(quick):
        def scaled(x, factor):
            fresh.traced += 1
            return {"y": x * factor}

        return persistent_jit(scaled, ["factor"], quick)

    fresh.traced = 0
    return fresh


@pytest.mark.parametrize("quick", [True, False])
def test_a_later_run_does_not_trace_unless_the_entry_is_unsound(quick, fresh, tmp_path):
    x = np.arange(3.0)
    for _ in range(2):
        assert fresh(quick)(x, 2)["y"].tolist() == [0, 2, 4]
    assert fresh.traced == 1
    (entry,) = (tmp_path / "cache" / "compiled").iterdir()
    good = entry.read_bytes()
    damages = [b"", good[:-9], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]]
    for count, content in enumerate(damages, 2):
        entry.write_bytes(content)
        assert (fresh(quick)(x, 2)["y"].tolist(), fresh.traced) == ([0, 2, 4], count)
    if hasattr(os, "getuid"):
        entry.chmod(0o666)
        assert (fresh(quick)(x, 2)["y"].tolist(), fresh.traced) == ([0, 2, 4], 5)
    assert fresh(quick)(x, 3)["y"].tolist() == [0, 3, 6]


def test_a_cache_that_cannot_be_written_only_costs_time(fresh, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert fresh(quick=True)(np.ones(1), 2)["y"].tolist() == [2]


def test_options_that_xla_does_not_know_only_cost_time(fresh, monkeypatch):
    monkeypatch.setattr(compiled, "_UNOPTIMISED", {"xla_no_such_option": 1})
    assert fresh(quick=True)(np.ones(1), 2)["y"].tolist() == [2]


def test_under_a_transformation_it_is_plain_jit(fresh):
    assert jax.grad(lambda x: fresh(quick=True)(x, 2)["y"][0])(jnp.array([2.0, 1.0])).tolist() == [2, 0]


@pytest.mark.parametrize("count", [1, BATCH, 2 * BATCH + 1])
def test_batches_of_one_size_serve_any_count(count):
    def double(rows):
        assert rows["x"].shape == (BATCH,)
        return 2 * rows["x"]

    assert in_batches(double, {"x": np.arange(count)}).tolist() == list(range(0, 2 * count, 2))
