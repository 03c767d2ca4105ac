"""`jax.jit` whose compiled code outlives the process, so that a later run neither traces nor compiles.

JAX's own persistent cache still traces and lowers on every run, which takes as long as importing JAX, and it is
switched on for the whole process, which is not a library's to do.
"""

import inspect
import os
import pickle
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import xxhash
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from jaxmodel.files import atomic, cache_folder

Function = Callable[..., Any]

BATCH = 64  # rows of one call in `in_batches`
MOST_ENTRIES = 64
_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 16

# The model is thousands of tiny operations, and optimising their machine code takes longer than small work runs.
# Leave XLA's passes on: without fusion, this emitter drops transposes and gives wrong results.
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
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


def persistent_jit(function: Function, static_argnames: Sequence[str] = (), quick: bool = False) -> Function:
    """As `jax.jit`, for a function of this package. Inside another JAX transformation it is plain `jax.jit`.

    `quick` code is ready several times sooner, and runs slower: it suits fewer than about 100,000 predictions.
    """
    jitted = jax.jit(function, static_argnames=static_argnames)
    signature = inspect.signature(function)
    loaded: dict[Any, Compiled] = {}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        static = {name: arguments.pop(name) for name in static_argnames}
        leaves, structure = jax.tree.flatten(arguments)
        if jax.config.values["jax_disable_jit"] or not all(map(_on_default_device, leaves)):
            return jitted(*args, **kwargs)
        key = (tuple(static.items()), structure, tuple(map(jax.typeof, leaves)), jax.enable_x64.value)
        if key not in loaded:
            label = f"{function.__module__}.{function.__qualname__} {quick} {key}"
            loaded[key] = _remembered(label, lambda: compile_for(partial(jitted, **static), arguments, quick))
        return loaded[key](**arguments)

    return call


def compile_for(function: Function, arguments: dict[str, Any], quick: bool) -> Compiled:
    """Code for keyword arguments of these shapes."""
    lowered = jax.jit(function).lower(**arguments)
    if jax.default_backend() == "cpu":
        with suppress(jax.errors.JaxRuntimeError):  # another release of XLA may not know these options
            return lowered.compile(_OWN_SUMS | (_UNOPTIMISED if quick else {}))
    return lowered.compile()


def _on_default_device(leaf: Any) -> bool:
    return not isinstance(leaf, jax.Array) or (is_concrete(leaf) and leaf.devices() == {jax.devices()[0]})


def _remembered(label: str, compile_now: Callable[[], Compiled]) -> Compiled:
    path = cache_folder() / "compiled" / xxhash.xxh3_128_hexdigest(_fingerprint() + label.encode())
    with suppress(Exception):  # absent, damaged, or refused by XLA
        return _load(path)
    executable = compile_now()
    with suppress(Exception):  # a full or read-only disk only costs time
        _save(path, executable)
    return executable


@cache
def _fingerprint() -> bytes:
    """All that decides the machine code, besides the function and its arguments."""
    device = jax.devices()[0]
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")  # type: ignore[union-attr]
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    versions = jax.__version__, jaxlib.__version__, platform.python_version(), device.client.platform_version
    digest = xxhash.xxh3_128(repr((versions, device.device_kind, processor, flags)).encode())
    for pattern in ("compiled.py", "hardware/*.py", "profiles/*.py", "model/*.py", "study/*.py"):
        for source in sorted(_PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.digest()


def _checksum(path: Path, payload: bytes) -> bytes:
    return xxhash.xxh3_128_digest(path.name.encode() + payload)


def _load(path: Path) -> Compiled:
    with path.open("rb") as file:
        # An entry is a program. In a folder that others share, only run what nobody else could have written.
        status = os.fstat(file.fileno())
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(path)
        checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _checksum(path, payload):
        raise ValueError(path)
    with suppress(OSError):
        os.utime(path)
    code, inputs, outputs = pickle.loads(payload)
    return deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])


def _save(path: Path, executable: Compiled) -> None:
    payload = pickle.dumps(serialize(executable))  # the form that JAX's own serialization takes
    with atomic(path) as scratch:
        scratch.write_bytes(_checksum(path, payload) + payload)
        scratch.chmod(0o600)
    for entry in sorted(path.parent.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime)[:-MOST_ENTRIES]:
        entry.unlink(missing_ok=True)
