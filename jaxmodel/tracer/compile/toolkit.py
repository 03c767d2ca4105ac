"""NVIDIA's programs and headers, from the wheels of the `tracer` extra."""

import os
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from jaxmodel.errors import InputError

PACKAGES = ("nvidia-cuda-nvcc", "nvidia-cuda-nvrtc", "nvidia-cuda-nvdisasm", "cuda-bindings", "pyelftools")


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
