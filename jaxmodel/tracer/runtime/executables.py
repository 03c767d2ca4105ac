"""From what the user names to a program that loads the stand-ins."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.runtime import stub
from jaxmodel.traces.architectures import Architecture

SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
RELINK = "link it again with `nvcc -cudart shared`, or `NVCC_APPEND_FLAGS='-cudart shared' make -B`"

# NVIDIA's libraries that talk to the driver themselves, and how the names of their functions start.
_CLOSED = {
    "libcuda": "cu[A-Z]",
    "libcublas": "cublas(?!Lt)",
    "libcublasLt": "cublasLt",
    "libcudnn": "cudnn",
    "libcufft": "cufft",
    "libcurand": "curand",
    "libcusolver": "cusolver",
    "libcusparse": "cusparse",
    "libcutensor": "cutensor",
    "libnccl": "nccl",
    "libnvidia-ml": "nvml",
}

# Calls that CUDA 13 dropped, and that many programs still make.
_RENAMED = {"Exit": "Reset"} | {name: name for name in ("Synchronize", "SetLimit", "GetLimit", "SetCacheConfig")}


def sources_of(command: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: word.lower().endswith(SOURCES), command))


def build(sources: Sequence[str], flags: str, architecture: Architecture, folder: Path) -> str:
    """Compile and link in `folder`. nvcc hands its arguments to a shell, so files' names reach it only as text."""
    if not shutil.which("g++"):
        raise InputError(f"{sources[0]}: building a program needs g++; install it")
    wrappers = []
    for number, source in enumerate(sources):
        if not Path(source).is_file():
            raise InputError(f"{source}: no such file")
        if re.search(r'["\n]', path := os.path.abspath(source)):
            raise InputError(f"{source}: its path holds a quote or a line break; rename it")
        wrappers.append(folder / f"{number}{Path(source).suffix.lower()}")
        wrappers[-1].write_bytes(b'#include "%s"\n' % os.fsencode(path))
    try:
        given = shlex.split(flags)
    except ValueError as error:
        raise InputError(f"--flags {flags!r}: {error}") from None
    libraries, program = toolkit.root() / "lib", str(folder / "program")
    defaults = {
        r"-?-(arch|gencode|gpu-architecture|generate-code)": f"-arch=sm_{architecture.target}",
        r"-O|--optimize": "-O2",
    }
    options = [option for flag, option in defaults.items() if not any(re.match(flag, word) for word in given)]
    options += ["-lineinfo", "-w", "--expt-relaxed-constexpr", "--extended-lambda", *given]
    options += [f"-DcudaThread{old}=cudaDevice{new}" for old, new in _RENAMED.items()]
    (folder / "libcudart.so").symlink_to(libraries / stub.RUNTIME)  # the name that the linker seeks
    (folder / "libcuda.so").write_bytes(stub.driver_library())
    linking = ["-cudart=shared", f"-L{folder}", f"-L{libraries}", "-Xlinker=--as-needed", "-lcuda"]
    result = toolkit.run("nvcc", *map(str, wrappers), *options, *linking, "-o", program, folder=".")
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if re.search("error|fatal|undefined|cannot", line)]
        raise InputError(f"{sources[0]}: does not build: {' '.join((lines or [result.stderr])[0].split())[:300]}")
    return program


def locate(name: str) -> str:
    """As a shell would, but a program in this folder needs no `./`."""
    here = os.path.join(".", os.path.expanduser(name))
    if found := (os.path.isfile(here) and shutil.which(here)) or shutil.which(name):
        return found
    if os.path.exists(here):
        raise InputError(f"{name}: is not executable; give a program or its .cu files")
    raise InputError(f"{name}: no such program")


def stand_ins(program: str, name: str) -> list[bytes]:
    """The libraries to load in place of NVIDIA's. A script, or a program that starts others, gets just the runtime."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    libraries = [stub.runtime_library()]
    try:
        with open(program, "rb") as file:
            elf: Any = ELFFile(file)
            dynamic = elf.get_section_by_name(".dynamic")
            needed = [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")] if dynamic else []
            runtimes = [library for library in needed if library.startswith("libcudart.")]
            if runtimes and stub.RUNTIME not in runtimes:
                raise InputError(f"{name}: uses {runtimes[0]}; build it with CUDA 13, or give its .cu files")
            if not runtimes and elf.get_section_by_name(".nvFatBinSegment"):
                raise InputError(f"{name}: has the CUDA runtime linked into it; {RELINK}")
            libraries += [_closed(elf, library) for library in needed if library.partition(".")[0] in _CLOSED]
    except (ELFError, PermissionError):
        pass
    return libraries


def _closed(elf: Any, library: str) -> bytes:
    prefix = _CLOSED[library.partition(".")[0]]
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    functions = [s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and re.fullmatch(rf"{prefix}\w*", s.name)]
    return stub.closed_library(library, functions)
