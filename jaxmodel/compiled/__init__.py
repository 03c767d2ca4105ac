"""Stand-ins for `jax.jit` that start quickly. Inside another JAX transformation, each is plain `jax.jit`.

The model is thousands of tiny operations. XLA takes ten times as long to compile them as JAX takes to trace them, and
that only pays off over millions of predictions. So `quick_jit` runs the traced operations on NumPy, and
`persistent_jit` is for long work. Both keep their result in the cache folder, so that a later run does not even trace.
"""

import inspect
import platform
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import jax
import numpy as np

from jaxmodel.compiled.program import Program
from jaxmodel.compiled.store import remembered

Function = Callable[..., Any]

BATCH = 256  # rows of one call in `in_batches`; below this, NumPy's time is all overhead


def is_concrete(tree: Any) -> bool:
    """Whether no JAX transformation is tracing these values."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def quick_jit(function: Function, static_argnames: Sequence[str] = (), stored: bool = True) -> Function:
    """For small inputs. It returns NumPy arrays. `stored` must be False if `function` calls code of another package."""
    return _staged(function, static_argnames, partial(_interpreted, stored=stored))


def persistent_jit(function: Function, static_argnames: Sequence[str] = ()) -> Function:
    """For large inputs, and a function of this package."""
    return _staged(function, static_argnames, _compiled)


def in_batches(function: Function, rows: Any) -> Any:
    """`function(rows)` over the first axis of concrete arrays, BATCH rows at a time, so that one trace serves all."""
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])
    batches = [
        function(jax.tree.map(partial(np.take, indices=np.arange(start, start + BATCH), axis=0, mode="clip"), rows))
        for start in range(0, count, BATCH)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)


def _staged(function: Function, static_argnames: Sequence[str], prepare: Function) -> Function:
    jitted = jax.jit(function, static_argnames=static_argnames)
    signature = inspect.signature(function)
    prepared: dict[Any, Function] = {}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        static = {name: arguments.pop(name) for name in static_argnames}
        leaves, structure = jax.tree.flatten(arguments)
        if jax.config.jax_disable_jit or not is_concrete(leaves):
            return jitted(*args, **kwargs)
        key = (tuple(static.items()), structure, tuple(map(jax.typeof, leaves)), jax.config.jax_enable_x64)
        if key not in prepared:
            label = f"{function.__module__}.{function.__qualname__} {key}"
            prepared[key] = prepare(label, lambda: jitted.trace(**arguments, **static))
        return prepared[key](**arguments)

    return call


def _interpreted(label: str, trace: Callable[[], jax.stages.Traced], stored: bool) -> Function:
    def make() -> tuple[Program, Any]:
        traced = trace()
        return Program(traced.jaxpr), jax.tree.structure(traced.out_info)

    try:
        program, outputs = remembered(f"interpreted {label}", make) if stored else make()
    except NotImplementedError:
        return _compiled(label, trace) if stored else trace().lower().compile()
    return lambda **arguments: outputs.unflatten(program(jax.tree.leaves(arguments)))


def _compiled(label: str, trace: Callable[[], jax.stages.Traced]) -> Function:
    from jax.experimental.serialize_executable import deserialize_and_load, serialize

    device = jax.devices()[0]
    extensions = np.show_config(mode="dicts").get("SIMD Extensions")  # type: ignore[union-attr]
    machine = platform.machine(), extensions, device.device_kind, device.client.platform_version
    return remembered(
        f"compiled for {machine} {label}",
        lambda: trace().lower().compile(),
        serialize,
        lambda parts: deserialize_and_load(*parts, execution_devices=[device]),
    )
