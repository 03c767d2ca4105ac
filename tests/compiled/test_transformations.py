"""The primitive under JAX's transformations, against the same function in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel.compiled.batches import is_native, vectorized
from jaxmodel.compiled.mapping import mapped, pinned
from jaxmodel.model.predict import MODELS, predictor, slopes

TYPES = tuple(jax.core.ShapedArray(shape, np.float32) for shape in [(2,), (), ()])
ROWS = np.array([[1, 2], [3, 0.5], [0.2, 4]], np.float32)
POINT, POINTS = jnp.array([0.7, 1.3]), jnp.linspace(0.5, 2, 12).reshape(3, 2, 2)


def function(row, a, b):
    held = jax.lax.stop_gradient(a)
    return {"sum": (row * a**2).sum() / b, "pair": jnp.sqrt(row + b) * held, "count": (row > a).sum()}


def total(over_rows):
    def of(point):
        results = over_rows(ROWS, point[0], point[1] * jnp.arange(1.0, 4))
        return results["sum"] @ results["pair"][:, 1] + results["count"].sum()

    return of


TRANSFORMS = {
    "jit": lambda f: jax.jit(f)(POINT),
    "grad": lambda f: jax.grad(f)(POINT),
    "jit of grad": lambda f: jax.jit(jax.grad(f))(POINT),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f))(POINT),
    "hessian": lambda f: jax.jit(jax.hessian(f))(POINT),
    "backward twice": lambda f: jax.jit(jax.jacrev(jax.grad(f)))(POINT),
    "two vmaps": lambda f: jax.jit(jax.vmap(jax.vmap(f), 1))(POINTS),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(f)))(POINTS[0]),
    "grad of vmap": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f)(x).prod()))(POINTS[0]),
    "scan": lambda f: jax.lax.scan(lambda x, _: (x - 1e-3 * jax.grad(f)(x), None), POINT, length=3)[0],
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f)))(POINT),
    "transposed twice": lambda f: jax.linear_transpose(jax.vjp(f, POINT)[1], 1.0)((POINT,))[0],
}


@pytest.fixture(scope="module")
def native():
    return mapped(function, TYPES)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_gives_what_plain_jax_does(name, native):
    found, right = (TRANSFORMS[name](total(each)) for each in (native, jax.vmap(function, (0, None, 0))))
    np.testing.assert_allclose(found, right, rtol=1e-4)


def test_unused_results_are_not_computed(native):
    text = jax.jit(lambda a: native(ROWS, a, 1.0)["sum"]).lower(1.0).as_text()
    assert "callback" in text and "xi32" not in text


def test_a_function_can_close_over_what_is_differentiated():
    def outer(factor):
        return mapped(lambda row, a, b: factor**2 * row[0], TYPES)(ROWS, 1.0, 1.0).sum()

    assert jax.grad(outer)(3.0) == pytest.approx(6 * ROWS[:, 0].sum())


@pytest.fixture(scope="module")
def kernels():
    return jm.profile(["example:saxpy", "example:bfs_frontier"]).arrays


@pytest.mark.parametrize("model", MODELS)
def test_the_shipped_models_run_natively(model):
    assert is_native(predictor(jm.gpu("h100"), MODELS[model], model == "default").routine)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_one_process_can_turn_to_64_bits(model, kernels):
    traced_here = pinned(lambda *given: MODELS[model](*given))  # and kept, as the shipped ones are
    narrow = jm.predict(jm.Profile(kernels, ()), "h100", traced_here, warm=True).cycles
    with jax.enable_x64():
        wide = jm.predict(jm.Profile(kernels, ()), "h100", traced_here, warm=True).cycles
        np.testing.assert_allclose(wide, narrow, rtol=1e-4)


def test_the_model_and_its_slopes_are_those_of_ordinary_xla(kernels):
    gpu = jm.gpu("h100")
    model = predictor(gpu, MODELS["default"], False)
    seconds = model.only(lambda prediction: prediction.seconds).routine

    def logarithm(gpu):
        return jnp.log(vectorized(seconds, *jax.tree.leaves((kernels, gpu)))[0]).sum()

    value, right = jax.jit(jax.value_and_grad(logarithm))(gpu)
    found, by_key = slopes(kernels, gpu, MODELS["default"], False)
    own = np.array(jax.tree.leaves(gpu))
    assert np.log(found).sum() == pytest.approx(float(value), abs=1e-5)
    np.testing.assert_allclose(by_key.sum(0) * own, np.array(jax.tree.leaves(right)) * own, atol=1e-4)
