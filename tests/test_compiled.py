import os
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel import compiled, own_code
from jaxmodel.compiled import BATCH, in_batches, persistent_jit, pinned
from jaxmodel.model.predict import MODELS


def test_quick_code_predicts_as_ordinary_code_does():
    profile, gpu = jm.profile(["example:saxpy", "example:bfs_frontier"]), jm.gpu("h100")
    optimised = {"xla_backend_optimization_level": 3}
    ordinary = jax.jit(lambda gpu: jm.predict(profile, gpu).cycles, compiler_options=optimised)(gpu)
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
    monkeypatch.setattr(own_code, "_FOLDER", __file__)  # this file stands for the package
    monkeypatch.setattr(made, "traced", 0, raising=False)
    return made


def made(quick):
    def scaled(x, factor):
        made.traced += 1
        return {"y": x * factor}

    return persistent_jit(scaled, ["factor"], quick)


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


@pytest.mark.parametrize("unknown", [{}, {"xla_no_such_option": 1}])
def test_xla_takes_every_option_that_it_knows(fresh, monkeypatch, unknown):
    tried, known, compile_now = [], compiled._OWN_SUMS | compiled._UNOPTIMISED, jax.stages.Lowered.compile
    monkeypatch.setattr(compiled, "_UNOPTIMISED", unknown | compiled._UNOPTIMISED)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self, o: tried.append({**o}) or compile_now(self, o))
    assert fresh(quick=True)(np.ones(1), 2)["y"].tolist() == [2]
    assert tried[-1] == known and len(tried) == 1 + len(unknown)


def test_under_a_transformation_it_is_plain_jit(fresh):
    assert jax.grad(lambda x: fresh(quick=True)(x, 2)["y"][0])(jnp.array([2.0, 1.0])).tolist() == [2, 0]


@pytest.mark.parametrize("count", [1, BATCH, 2 * BATCH + 1])
def test_batches_of_one_size_serve_any_count(count):
    def double(rows):
        assert rows["x"].shape == (BATCH,)
        return 2 * rows["x"]

    assert in_batches(double, {"x": np.arange(count)}).tolist() == list(range(0, 2 * count, 2))


def apply(x, model):
    return model[0].function(x) if isinstance(model, tuple) else model(x)


@dataclass(frozen=True)
class Mechanism:
    function: object


SCRIPT = """
import jax, numpy as np
FACTOR, TABLE, calls = {factor}, np.full(3000, {factor}, np.float32), []
def helper(x): return x * FACTOR
def plain(x, power=1): return calls.append(1) or helper(x) ** power
def from_table(x): return x * jax.numpy.asarray(TABLE)[x.astype(int) + 1500]
def through_python(x): return jax.pure_callback(helper, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
closure = (lambda factor: lambda x: x * factor)(FACTOR)
"""
FORMS = {
    **{name: lambda names, name=name: names[name] for name in ("plain", "closure", "from_table", "through_python")},
    "partial": lambda names: partial(names["plain"], power=1),
    "held": lambda names: (Mechanism(names["plain"]),),
}


def user_script(factor):
    exec(SCRIPT.format(factor=factor), names := {"__name__": "__main__"})
    return names


@pytest.mark.parametrize("form", FORMS)
def test_an_edited_function_never_gives_its_old_answer(form, fresh):
    x, run = np.ones(1, np.float32), persistent_jit(apply, ["model"], quick=True)
    for factor in (2, 3):
        for each in (run, persistent_jit(apply, ["model"], quick=True)):  # in this process, and in the next
            assert each(x, FORMS[form](user_script(factor))).tolist() == [factor]


def test_a_global_that_changes_between_calls_is_seen(fresh):
    names, run = user_script(2), persistent_jit(apply, ["model"], quick=True)
    for factor in (2, 5):
        names["FACTOR"] = factor
        assert run(1.0, names["plain"]) == run(1.0, pinned(names["plain"])) == factor
        assert jax.grad(run)(1.0, names["plain"]) == factor


def test_a_program_s_key_follows_what_it_computes():
    keys = [compiled.program_key(user_script(factor)["from_table"], np.ones(1)) for factor in (2, 2, 3)]
    assert keys[0] == keys[1] != keys[2]


def test_a_pinned_function_is_traced_once_and_an_unchanged_one_compiled_once(fresh, monkeypatch):
    names, run = user_script(2), persistent_jit(apply, ["model"], quick=True)
    model = pinned(names["plain"])
    assert [run(x, model) for x in (1.0, 2.0)] == [2, 4] and len(names["calls"]) == 1
    monkeypatch.setattr(compiled, "_compile", None)
    assert persistent_jit(apply, ["model"], quick=True)(3.0, user_script(2)["closure"]) == 6


def test_the_package_s_own_models_are_known_without_tracing():
    described = {own_code.describe((partial(model, warm=True), "sms")) for model in MODELS.values()}
    assert len(described) == len(MODELS) and None not in described
    assert own_code.describe(jax.tree.structure((jm.profile("example:saxpy").arrays, jm.gpu("a100"))))
    assert own_code.describe(partial(jm.predict, model=apply)) is None
    assert own_code.describe(jax.tree.structure(jax.tree_util.Partial(apply))) is None
