"""NVIDIA's programs and headers, from the wheels of the `tracer` extra."""

import os
import subprocess
from collections.abc import Callable
from functools import cache
from importlib import metadata
from itertools import count
from pathlib import Path

import zstandard

from jaxmodel.disk_cache import Shelf, key_of
from jaxmodel.errors import InputError

PACKAGES = ("nvidia-cuda-nvcc", "nvidia-cuda-nvrtc", "nvidia-cuda-nvdisasm", "cuda-bindings", "pyelftools", "llvmlite")

_OUTPUTS = Shelf("cuda-code", most_bytes=1 << 29, programs=True)
_SAVES_A_TRIM = 256  # trimming looks at every entry, and `tune` makes two for each variant
_saves = count()


@cache
def root() -> Path:
    try:
        found = [metadata.distribution(package) for package in PACKAGES]
    except metadata.PackageNotFoundError as missing:
        raise InputError(
            f"tracing needs the `tracer` extra, and {missing.name} is missing; "
            "run `pip install '.[tracer]'` in jaxmodel's folder"
        ) from None
    return Path(str(found[0].locate_file("nvidia/cu13")))


@cache
def _versions() -> list[str]:
    root()
    return [metadata.version(package) for package in PACKAGES]


def remembered(make: Callable[[], bytes], *inputs: object) -> bytes:
    """What a tool makes of some inputs: from the cache on disk, if it has made it before."""
    key = key_of(_versions(), *inputs)
    if stored := _OUTPUTS.load(key):
        return zstandard.decompress(stored)
    if output := make():
        _OUTPUTS.save(key, zstandard.compress(output, 1))
        if next(_saves) % _SAVES_A_TRIM == 0:
            _OUTPUTS.trim()
    return output


def run(tool: str, *arguments: str, folder: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [root() / "bin" / tool, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
