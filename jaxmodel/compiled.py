"""`jax.jit` whose compiled code outlives the process, so that a later run neither traces nor compiles.

JAX's own persistent cache still traces and lowers on every run, which takes as long as importing JAX, and it is
switched on for the whole process, which is not a library's to do.
"""

import inspect
import os
import pickle
import platform
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.own_code import describe

Function = Callable[..., Any]

BATCH = 64  # rows of one call in `in_batches`
COMPILED = Shelf("compiled", most_bytes=2**29, programs=True)
_MOST_LOADED = 64  # executables of one function that stay in memory

# The model is thousands of tiny operations, and optimising their machine code takes longer than small work runs.
# Leave XLA's passes on: without fusion, the older emitter drops transposes and gives wrong results.
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.version.__version_info__ < (0, 11, 1):  # later releases have only the emitter that compiles more slowly
    _UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False
# XLA would hand the model's many small sums to a library made for large ones, which takes most of the time.
_OWN_SUMS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}


def is_concrete(tree: Any) -> bool:
    """Whether no JAX transformation is tracing these values."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def in_batches(function: Function, rows: Any) -> Any:
    """`function(rows)` over the first axis of concrete arrays, BATCH rows at a time, so that one compile serves all."""
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])
    batches = [
        function(jax.tree.map(partial(np.take, indices=np.arange(start, start + BATCH), axis=0, mode="clip"), rows))
        for start in range(0, count, BATCH)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)


@dataclass(frozen=True)
class Pinned:
    """A static argument that is taken not to change for as long as this wrapper is used. See `pinned`."""

    value: Any = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)  # so that a copy in another process is equal


def pinned(value: Any) -> Any:
    """A static argument for many calls of one study: a user's code in it is traced once, and not at each call.

    `persistent_jit` hands its function the value itself. Pin anew for each study, since the code may have been edited.
    """
    return value if isinstance(value, Pinned) or describe(value) else Pinned(value)


def unpinned(value: Any) -> Any:
    return value.value if isinstance(value, Pinned) else value


@contextmanager
def own_conventions() -> Iterator[None]:
    """Exempt the model from JAX's checks of a user's program. Also a decorator.

    A rate with no access is NaN by design, and the model broadcasts, mixes types and takes NumPy arrays.
    """
    with (
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
    ):
        yield


def persistent_jit(function: Function, static_argnames: Sequence[str] = (), quick: bool = False) -> Function:
    """As `jax.jit`, but code is kept for later runs, and never reused for a function that has changed.

    If the function and its static arguments are wholly the package's own, their source is the key, and a later run
    does not trace. Anything else can read any global, so it is traced at each call, and keyed on what it traces to.
    `quick` code is ready several times sooner, and runs slower: it suits fewer than about 100,000 predictions.
    """
    jitted = jax.jit(function, static_argnames=static_argnames)
    signature, own_function = inspect.signature(function), describe(function)
    loaded: dict[Any, Compiled] = {}

    def once(key: Any, make: Callable[[], Compiled]) -> Compiled:
        found: Compiled | None = loaded.pop(key, None)
        executable = loaded[key] = found or make()  # the last in order is the latest used
        for oldest in list(loaded)[:-_MOST_LOADED]:
            loaded.pop(oldest, None)
        return executable

    @wraps(function)
    @own_conventions()
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        static = {name: arguments.pop(name) for name in static_argnames}
        leaves, structure = jax.tree.flatten(arguments)
        # A new function each time, since JAX would answer an old one from its own cache.
        closed = partial(function, **{name: unpinned(value) for name, value in static.items()})
        own = own_function and describe((tuple(static.values()), structure))
        if jax.config.values["jax_disable_jit"] or not all(map(_on_default_device, leaves)):
            return jitted(*args, **kwargs) if own else closed(**arguments)

        def traced() -> Compiled:
            lowered = jax.jit(closed, keep_unused=True).lower(**arguments)
            if not (key := _key_of_program(lowered, quick)):
                return _compile(lowered, quick)
            trees = lowered.in_tree, lowered.out_tree
            return once((key, trees), lambda: _remembered(key, lambda: _compile(lowered, quick), trees))

        types = tuple(map(jax.typeof, leaves)), jax.enable_x64.value
        if own:
            compile_now = partial(compile_for, closed, arguments, quick)
            executable = once((own, types), lambda: _remembered((own_function, own, types, quick), compile_now))
        elif own_function and describe(([v for v in static.values() if not isinstance(v, Pinned)], structure)):
            executable = once((tuple(static.values()), structure, types), traced)
        else:
            executable = traced()
        return executable(**arguments)

    return call


@own_conventions()
def compile_for(function: Function, arguments: dict[str, Any], quick: bool) -> Compiled:
    """Code for keyword arguments of these shapes."""
    return _compile(jax.jit(function).lower(**arguments), quick)


def _compile(lowered: Lowered, quick: bool) -> Compiled:
    options = _OWN_SUMS | (_UNOPTIMISED if quick else {}) if jax.default_backend() == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:  # a later XLA may have dropped one option: keep the others
            if not (unknown := [name for name in options if name in str(error)]):
                raise
            del options[unknown[0]]


def _on_default_device(leaf: Any) -> bool:
    return not isinstance(leaf, jax.Array) or (is_concrete(leaf) and leaf.devices() == {jax.devices()[0]})


@own_conventions()
def program_key(function: Function, *arguments: Any) -> str:
    """A key that changes whenever what `function` computes may have."""
    lowered = jax.jit(partial(function), keep_unused=True).lower(*arguments)
    return _key_of_program(lowered, quick=False) or uuid.uuid4().hex


def _key_of_program(lowered: Lowered, quick: bool) -> str | None:
    """The program's text, and the large constants that JAX keeps beside it. None if those are not all of it."""
    text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    if "callback" in text or ("jax.const" in text and not constants):
        return None
    return key_of(text.encode(), quick, *(np.asarray(constant).tobytes() for constant in constants))


def _remembered(label: object, compile_now: Callable[[], Compiled], trees: tuple = ()) -> Compiled:
    """`trees` are those of the inputs and outputs. If the caller does not know them, they are kept with the code."""
    key = key_of(_fingerprint(), label)
    if entry := COMPILED.load(key):
        with suppress(Exception):  # refused by XLA
            code, inputs, outputs = pickle.loads(entry) + trees
            return deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])
    executable = compile_now()
    with suppress(Exception):  # not every backend can serialize
        parts = serialize(executable)
        COMPILED.save(key, pickle.dumps(parts[:1] if trees else parts))  # the form that JAX's serialization takes
        COMPILED.trim()
    return executable


@cache
def _fingerprint() -> str:
    """All that decides the machine code, besides the function and its arguments."""
    device = jax.devices()[0]
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")  # type: ignore[union-attr]
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    versions = jax.__version__, jaxlib.__version__, platform.python_version(), device.client.platform_version
    source = source_version("*.py", *(f"{layer}/**/*.py" for layer in ("hardware", "profiles", "model", "study")))
    return key_of(versions, device.device_kind, processor, flags, source)
