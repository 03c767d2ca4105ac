"""What is kept from one call or run to the next, and what must not be."""

import os
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import jax
import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel.compiled import mapping, own_code
from jaxmodel.compiled.mapping import mapped, pinned
from jaxmodel.compiled.routines import Recent
from jaxmodel.model.predict import MODELS, NUMBER
from jaxmodel.native import linking

traced = []


def scaled(x, factor):
    traced.append(factor)
    return {"y": x * factor}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calls a function of this file, which stands for the package, as a new process would."""
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(own_code, "_FOLDER", __file__)
    traced.clear()

    def call(function, x, setting, anew=True):
        if anew:
            monkeypatch.setattr(mapping, "_LOADED", Recent())
        return mapped(function, (NUMBER,), setting)(x)

    return call


def test_a_later_run_does_not_trace_unless_an_entry_is_unsound(run, tmp_path):
    x = np.arange(3.0)
    for _ in range(2):
        assert run(scaled, x, 2)["y"].tolist() == [0, 2, 4]
    assert len(traced) == 1
    for entry in (tmp_path / "cache" / "compiled").iterdir():
        good = entry.read_bytes()
        for content in [b"", good[:-9], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]]:
            traced.clear()
            entry.write_bytes(content)
            assert (run(scaled, x, 2)["y"].tolist(), traced) == ([0, 2, 4], [2])
        if hasattr(os, "getuid"):
            entry.chmod(0o666)
            assert (run(scaled, x, 2)["y"].tolist(), traced) == ([0, 2, 4], [2, 2])
    assert run(scaled, x, 3)["y"].tolist() == [0, 3, 6]


def test_a_cache_that_cannot_be_written_only_costs_time(run, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert run(scaled, np.ones(1), 2)["y"].tolist() == [2]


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
def in_a_loop(x): return jax.lax.fori_loop(0, 1, lambda _, y: y * FACTOR, x)
closure = (lambda factor: lambda x: x * factor)(FACTOR)
"""
FORMS = {
    **{name: itemgetter(name) for name in ("plain", "closure", "from_table", "in_a_loop", "through_python")},
    "partial": lambda names: partial(names["plain"], power=1),
    "held": lambda names: (Mechanism(names["plain"]),),
}


def user_script(factor):
    exec(SCRIPT.format(factor=factor), names := {"__name__": "__main__"})
    return names


@pytest.mark.parametrize("form", FORMS)
def test_an_edited_function_never_gives_its_old_answer(form, run):
    for factor in (2, 3):
        for anew in (False, True):
            assert run(apply, np.ones(1), FORMS[form](user_script(factor)), anew).tolist() == [factor]


def test_a_global_that_changes_between_calls_is_seen(run):
    names = user_script(2)
    for factor in (2, 5):
        names["FACTOR"] = factor
        assert run(apply, 1.0, names["plain"], False) == run(apply, 1.0, pinned(names["plain"]), False) == factor
        assert jax.grad(run, 1)(apply, 1.0, names["plain"], False) == factor


def test_an_edit_that_changes_only_the_slope_is_seen(run):
    forms = lambda x: x * x, lambda x: x * jax.lax.stop_gradient(x)
    assert [jax.grad(run, 1)(apply, 3.0, form, False) for form in forms] == [6, 3]


@pytest.mark.parametrize("form", ["from_table", "in_a_loop"])
def test_a_routine_s_identity_follows_what_it_computes(form):
    keys = [mapped(user_script(factor)[form], (NUMBER,)).routine.identity for factor in (2, 2, 3)]
    assert keys[0] == keys[1] != keys[2]


def test_a_pinned_function_is_traced_once_and_an_unchanged_one_compiled_once(run, monkeypatch):
    names = user_script(2)
    model = pinned(names["plain"])
    assert [run(apply, x, model, False) for x in (1.0, 2.0)] == [2, 4] and len(names["calls"]) == 1
    monkeypatch.setattr(linking, "machine_code", None)
    assert run(apply, 3.0, user_script(2)["closure"]) == 6


def test_the_package_s_own_models_are_known_without_tracing():
    described = {own_code.describe((partial(model, warm=True), "sms")) for model in MODELS.values()}
    assert len(described) == len(MODELS) and None not in described
    assert own_code.describe(jax.tree.structure((jm.profile("example:saxpy").arrays, jm.gpu("a100"))))
    assert own_code.describe(partial(jm.predict, model=apply)) is None
    assert own_code.describe(jax.tree.structure(jax.tree_util.Partial(apply))) is None
