"""`jax.jit` whose compiled code outlives the process, so that a later run neither traces nor compiles.

JAX's own persistent cache still traces and lowers on every run, which takes longer than importing JAX, and it is
switched on for the whole process, which is not a library's to do.
"""

import inspect
import os
import pickle
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import xxhash
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxmodel.files import atomic, cache_folder

MOST_ENTRIES = 64
_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 16


def persistent_jit(function: Callable[..., Any], static_argnames: Sequence[str] = ()) -> Callable[..., Any]:
    """As `jax.jit`, for a function of this package. Inside another JAX transformation it is plain `jax.jit`."""
    jitted = jax.jit(function, static_argnames=static_argnames)
    signature = inspect.signature(function)
    loaded: dict[Any, Callable[..., Any]] = {}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        static = {name: bound.arguments.pop(name) for name in static_argnames}
        leaves, structure = jax.tree.flatten(dict(bound.arguments))
        if jax.config.jax_disable_jit or not all(map(_on_default_device, leaves)):
            return jitted(*args, **kwargs)
        key = (tuple(static.items()), structure, tuple(map(jax.typeof, leaves)), jax.config.jax_enable_x64)
        if key not in loaded:
            label = f"{function.__module__}.{function.__qualname__} {key}"
            if " at 0x" in label:  # names an object, such as a user's function, that another run cannot identify
                return jitted(*args, **kwargs)
            loaded[key] = _executable(label, lambda: jitted.lower(**bound.arguments, **static).compile())
        return loaded[key](**bound.arguments)

    return call


def _on_default_device(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    return not isinstance(leaf, jax.Array) or leaf.devices() == {jax.devices()[0]}


@cache
def _fingerprint() -> bytes:
    """All that decides the machine code, besides the function and its arguments."""
    device = jax.devices()[0]
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")  # type: ignore[union-attr]
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    versions = jax.__version__, jaxlib.__version__, platform.python_version(), device.client.platform_version
    digest = xxhash.xxh3_128(repr((versions, device.device_kind, processor, flags)).encode())
    for package in ("hardware", "profiles", "model", "study"):
        for source in sorted((_PACKAGE / package).glob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def _executable(label: str, compile_now: Callable[[], jax.stages.Compiled]) -> jax.stages.Compiled:
    path = cache_folder() / "compiled" / xxhash.xxh3_128_hexdigest(_fingerprint() + label.encode())
    with suppress(Exception):  # absent, damaged or refused by XLA: compile it again
        return _load(path)
    executable = compile_now()
    with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):  # it only costs time
        _store(path, executable)
    return executable


def _load(path: Path) -> jax.stages.Compiled:
    with path.open("rb") as file:
        # An entry is a program. In a folder that others share, only run what nobody else could have written.
        status = os.fstat(file.fileno())
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(path)
        checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != xxhash.xxh3_128_digest(path.name.encode() + payload):
        raise ValueError(path)
    with suppress(OSError):
        os.utime(path)
    code, inputs, outputs = pickle.loads(payload)
    return deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])


def _store(path: Path, executable: jax.stages.Compiled) -> None:
    payload = pickle.dumps(serialize(executable))
    with atomic(path) as scratch:
        scratch.write_bytes(xxhash.xxh3_128_digest(path.name.encode() + payload) + payload)
        scratch.chmod(0o600)
    entries = sorted(path.parent.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime)
    for entry in entries[:-MOST_ENTRIES]:
        entry.unlink(missing_ok=True)
