"""Builds a program that can run here: from its source files, or by the project's own command."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.compile.cuda_source import ARCHITECTURE_FLAGS, chooses_architecture, split_flags
from jaxmodel.tracer.runtime import stub
from jaxmodel.traces.architectures import Architecture

_STANDARD_ERROR = 2
# Calls that CUDA 13 dropped, and that many programs still make.
_RENAMED = {"Exit": "Reset"} | {name: name for name in ("Synchronize", "SetLimit", "GetLimit", "SetCacheConfig")}
_FLAGS = ["-cudart=shared", "-lineinfo", *(f"-DcudaThread{old}=cudaDevice{new}" for old, new in _RENAMED.items())]

# A project names the architectures that its author had, which CUDA 13 may have dropped, or asks for the GPU at hand.
_NVCC = """#!/bin/sh
is_value=
for word; do
  shift
  if [ "$is_value" ]; then is_value=; continue; fi
  case ${{word%%=*}} in
    {flags}) case $word in *=*) ;; *) is_value=1;; esac;;
    *) set -- "$@" "$word";;
  esac
done
exec {nvcc} {target} "$@"
"""


def from_sources(sources: Sequence[str], flags: str, architecture: Architecture, folder: Path) -> str:
    """Compile and link in `folder`. nvcc hands its arguments to a shell, so files' names reach it only as text."""
    libraries, wrappers = _libraries(folder, sources[0]), []
    for number, source in enumerate(sources):
        if not Path(source).is_file():
            raise InputError(f"{source}: no such file")
        if re.search(r'["\n]', path := os.path.abspath(source)):
            raise InputError(f"{source}: its path holds a quote or a line break; rename it")
        wrappers.append(folder / f"{number}{Path(source).suffix.lower()}")
        wrappers[-1].write_bytes(b'#include "%s"\n' % os.fsencode(path))
    given, program = split_flags(flags), str(folder / "program")
    options = [] if any(map(chooses_architecture, given)) else _for(architecture)
    options += [] if any(word.startswith(("-O", "--optimize")) for word in given) else ["-O2"]
    options += ["-w", "--expt-relaxed-constexpr", "--extended-lambda", *given, *_FLAGS]
    linking = [f"-L{libraries}", "-Xlinker=--as-needed", "-lcuda"]
    result = toolkit.run("nvcc", *map(str, wrappers), *options, *linking, "-o", program, folder=".")
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if re.search("error|fatal|undefined|cannot", line)]
        raise InputError(f"{sources[0]}: does not build: {' '.join((lines or [result.stderr])[0].split())[:300]}")
    return program


def by_command(command: str, flags: str, architecture: Architecture, folder: Path) -> None:
    """Run a shell command, such as `make -B`, with a CUDA toolkit laid out in `folder`. Its output is no result."""
    (folder := folder / "cuda").mkdir()  # by this name, the lines of its headers are told from the user's
    libraries, nvcc = _libraries(folder, command), folder / "bin" / "nvcc"
    for part in ("include", "nvvm"):
        (folder / part).symlink_to(toolkit.root() / part)
    nvcc.parent.mkdir()
    real = shlex.quote(str(toolkit.root() / "bin" / "nvcc"))
    script = _NVCC.format(flags="|".join(ARCHITECTURE_FLAGS), nvcc=real, target=" ".join(_for(architecture)))
    nvcc.write_bytes(os.fsencode(script))
    nvcc.chmod(0o700)

    def joined(separator: str, *parts: object) -> str:
        return separator.join(str(part) for part in parts if part)

    environment = {**os.environ, "CUDA_HOME": str(folder), "CUDA_PATH": str(folder), "CUDACXX": str(nvcc)}
    headers = dict.fromkeys(("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"), folder / "include")
    linked = dict.fromkeys(("LIBRARY_PATH", "CMAKE_LIBRARY_PATH"), libraries)
    for name, first in {"PATH": nvcc.parent, **headers, **linked}.items():
        environment[name] = joined(os.pathsep, first, os.environ.get(name))
    environment["NVCC_APPEND_FLAGS"] = joined(" ", os.environ.get("NVCC_APPEND_FLAGS"), flags, *_FLAGS)
    if status := subprocess.run(command, shell=True, env=environment, stdout=_STANDARD_ERROR, check=False).returncode:
        raise InputError(f"the build, {command!r}, ended with status {status}")


def _for(architecture: Architecture) -> list[str]:
    """Machine code and PTX. `-arch=sm_90a` would also compile for plain sm_90, which lacks `wgmma`."""
    target = architecture.target
    return [f"-arch=compute_{target}", f"-code=sm_{target},compute_{target}"]


def _libraries(folder: Path, name: str) -> Path:
    """A folder for the linker, in which even the static runtime is the shared one."""
    if not shutil.which("g++"):
        raise InputError(f"{name}: building a program needs g++; install it")
    real, libraries = toolkit.root() / "lib", folder / "lib64"
    libraries.mkdir()
    (libraries / "libcudart.so").symlink_to(real / stub.RUNTIME)
    (libraries / "libcudart_static.a").write_text("INPUT(-lcudart)\n", encoding="ascii")
    (libraries / "libcudadevrt.a").symlink_to(real / "libcudadevrt.a")
    (libraries / "libcuda.so").write_bytes(stub.driver_library())
    return libraries
