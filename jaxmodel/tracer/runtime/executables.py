"""Finds the program that the user names, and the stand-ins that it must load."""

import os
import re
import shutil
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.tracer.runtime import stub

SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
RELINK = "build it again by adding --build 'make -B', or link it with `nvcc -cudart shared`"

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


def sources_of(command: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: word.lower().endswith(SOURCES), command))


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
                raise InputError(f"{name}: uses {runtimes[0]}; add --build 'make -B' to build it with CUDA 13")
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
