"""Traced and compiled functions in the cache folder. Any failure here costs time, and nothing else."""

import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np
import xxhash

from jaxmodel.files import atomic, cache_folder

T = TypeVar("T")

MOST_ENTRIES = 64
_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = 16


def remembered(
    label: str, make: Callable[[], T], pack: Callable[[T], Any] = lambda x: x, unpack: Callable[[Any], T] = lambda x: x
) -> T:
    """What `make` returned for this label, in this run or an earlier one with the same source and libraries."""
    if " at 0x" in label:  # names an object, such as a caller's function, that another run cannot identify
        return make()
    path = cache_folder() / "compiled" / xxhash.xxh3_128_hexdigest(_fingerprint() + label.encode())
    with suppress(Exception):  # absent, damaged, or refused by XLA
        return unpack(_load(path))
    made = make()
    with suppress(Exception):  # a full or read-only disk, or something that cannot be serialized
        _save(path, pack(made))
    return made


@cache
def _fingerprint() -> bytes:
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    versions = jax.__version__, jaxlib.__version__, np.__version__, platform.python_version()
    digest = xxhash.xxh3_128(repr((versions, flags)).encode())
    for package in ("compiled", "hardware", "profiles", "model", "study"):
        for source in sorted((_PACKAGE / package).glob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def _checksum(path: Path, payload: bytes) -> bytes:
    return xxhash.xxh3_128_digest(path.name.encode() + payload)


def _load(path: Path) -> Any:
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
    return pickle.loads(payload)


def _save(path: Path, value: Any) -> None:
    payload = pickle.dumps(value)
    with atomic(path) as scratch:
        scratch.write_bytes(_checksum(path, payload) + payload)
        scratch.chmod(0o600)
    for entry in sorted(path.parent.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime)[:-MOST_ENTRIES]:
        entry.unlink(missing_ok=True)
