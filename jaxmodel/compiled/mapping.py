"""A function of pytrees, made ready to run over batches of them. What was made for it is kept for later runs, and
never reused for a function that has changed."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxmodel.compiled.batches import is_native, run, vectorized
from jaxmodel.compiled.conventions import is_concrete, own_conventions, uncollected
from jaxmodel.compiled.own_code import describe
from jaxmodel.compiled.primitive import over_batches
from jaxmodel.compiled.routines import Recent, Routine, Types, remembered
from jaxmodel.disk_cache import key_of

_LOADED = Recent()


@dataclass(frozen=True)
class Pinned:
    """A setting that is taken not to change for as long as this wrapper is used. See `pinned`."""

    value: Any = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)  # so that a copy in another process is equal


def pinned(value: Any) -> Any:
    """A setting for many calls of one study: a user's code in it is traced once, and not at each call.

    Pin anew for each study, since the code may have been edited.
    """
    return value if isinstance(value, Pinned) or describe(value) else Pinned(value)


def unpinned(value: Any) -> Any:
    return value.value if isinstance(value, Pinned) else value


@dataclass(frozen=True)
class Mapped:
    """Its arguments may have batch axes before their own, and its results then have them too. See `batches`."""

    routine: Routine
    results: Any  # their PyTreeDef

    @own_conventions()
    def __call__(self, *arguments: Any) -> Any:
        """JAX's arrays. It works under JAX's transformations."""
        leaves = [x if isinstance(x, jax.Array) else np.asarray(x) for x in jax.tree.leaves(arguments)]
        leaves = [x.astype(like.dtype, copy=False) for x, like in zip(leaves, self.routine.inputs, strict=True)]
        if self.can_run_on_host(leaves):
            return jax.device_put(self.on_host(*leaves))
        if is_native(self.routine) and jax.sharding.get_abstract_mesh().empty:
            return self.results.unflatten(over_batches.bind(*leaves, routine=self.routine))
        return self.results.unflatten(vectorized(self.routine, *leaves))

    def on_host(self, *arguments: Any, large: bool = False) -> Any:
        """NumPy's arrays, from concrete ones."""
        return self.results.unflatten(run(self.routine, jax.tree.leaves(arguments), large))

    def only(self, choose: Callable[[Any], Any]) -> "Mapped":
        """The pytree that `choose` picks from the results, with none of the work that only the rest need."""
        kept, results = jax.tree.flatten(choose(self.places))
        return replace(self, routine=self.routine.only(tuple(kept)), results=results)

    def slopes(self, *arguments: Any) -> np.ndarray:
        """[batch axes, leaves] of its one result, to each leaf of the last argument. All those are single numbers."""
        leaves, count = jax.tree.leaves(arguments), len(jax.tree.leaves(arguments[-1]))
        backward = self.routine.derivative(tuple(range(len(leaves) - count, len(leaves))), forward=False)
        return np.stack(run(backward, [*leaves, 1.0]), axis=-1)

    @property
    def places(self) -> Any:
        """The results' pytree, with each leaf's number in its place."""
        return self.results.unflatten(range(self.results.num_leaves))

    def can_run_on_host(self, *arguments: Any) -> bool:
        """Whether JAX traces neither these, nor what a user's function closes over."""
        return is_concrete(arguments) and (is_native(self.routine) or is_concrete(self.routine.jaxpr.consts))


def mapped(function: Callable[..., Any], arguments: tuple[Any, ...], *settings: Any) -> Mapped:
    """`function(*arguments, *settings)`, for any arguments with the shapes and types of these.

    If the function and its settings are wholly the package's own, their source tells whether an earlier run's code
    still holds. Anything else can read any global, so unless it is `pinned` it is traced at each call.
    """
    inputs, structure = jax.tree.leaves(arguments), jax.tree.structure(arguments)

    @cache
    @uncollected()
    @own_conventions()
    def trace() -> tuple[ClosedJaxpr, Types, Any]:
        def flat(*leaves: jax.Array) -> Any:
            return function(*jax.tree.unflatten(structure, leaves), *map(unpinned, settings))

        jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*inputs)
        outputs, results = jax.tree.flatten(shapes)
        return jaxpr, _types(outputs), results

    def own(key: str) -> Mapped:
        outputs, results = remembered(("results", key), lambda: trace()[1:])
        return Mapped(Routine(key, _types(inputs), outputs, lambda: trace()[0]), results)

    def users() -> Mapped:
        jaxpr, outputs, results = trace()
        return Mapped(Routine(None, _types(inputs), outputs, lambda: jaxpr), results)

    pins = tuple(setting for setting in settings if isinstance(setting, Pinned))
    known = describe((function, structure, [None if isinstance(each, Pinned) else each for each in settings]))
    if not known:
        return users()
    label = known, tuple((x.shape, x.dtype) for x in inputs), jax.enable_x64.value
    return _LOADED.get((label, pins), users if pins else lambda: own(key_of(label)))


def _types(arrays: list[Any]) -> Types:
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
