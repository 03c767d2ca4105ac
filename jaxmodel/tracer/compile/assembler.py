"""PTX to a cubin."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.names import demangle
from jaxmodel.tracer.compile import toolkit
from jaxmodel.traces.architectures import Architecture

PTX_VERSION = "9.0"  # the newest that the pinned ptxas reads


class Module(NamedTuple):
    source: str  # as the user would name it
    cubin: bytes
    ptx: str = ""
    chosen: str = ""  # the symbol of the kernel asked for, where the compiler resolved its name
    signature: str = ""  # and its parameters: `(float*, int)`
    ptx_version: int = 0  # of a program's module: 75 if its source was compiled for compute_75
    text: str = ""  # of the source, if it was compiled here


def assemble(
    ptx: str, architecture: Architecture, source: str, flags: Sequence[str] = (), ptx_lines: bool = True
) -> bytes:
    """PTX of any version and target. With `ptx_lines`, code that names no source lines gets those of the PTX."""
    # Most PTX uses nothing that is new in its version or its target, and ptxas refuses by name whatever is.
    ptx = re.sub(r"(?m)^([ \t]*\.version\s+)\d+\.\d+", rf"\g<1>{PTX_VERSION}", ptx, count=1)
    ptx = re.sub(r"(?m)^([ \t]*\.target\s+)sm_(\d+)([af]?)", lambda found: _target(found, architecture), ptx, count=1)
    options = (f"-arch=sm_{architecture.target}", *["-lineinfo"] * (ptx_lines or has_source_lines(ptx)), *flags)

    def run() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program.ptx").write_text(ptx, encoding="ascii", errors="replace")
            result = toolkit.run("ptxas", *options, "program.ptx", "-o", "program.cubin", folder=folder)
            if result.returncode or not Path(folder, "program.cubin").exists():
                raise InputError(refusal(result.stderr, architecture, source))
            return Path(folder, "program.cubin").read_bytes()

    return toolkit.remembered(run, "ptxas", ptx.encode(errors="replace"), options)


def has_source_lines(ptx: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*\.loc\s", ptx))


def refusal(log: str, architecture: Architecture, source: str) -> str:
    """One line from what ptxas said."""
    found = re.search(r"(?:line (\d+); )?(?:error|fatal) *: (.*)", log)
    line = f" line {found[1]} of" if found and found[1] else ""
    cause = found[2] if found else " ".join(log.split())[:300]
    remedy = "; choose another --gpu" if "target" in cause else ""
    if missing := re.match(r"Unresolved extern function '(.*)'", cause):
        return (
            f"{source}: calls {demangle(missing[1])}, which another file defines; "
            "give a .cu file that has an #include for each of the two"
        )
    return f"{source}:{line} the PTX does not assemble for sm_{architecture.version}: {cause}{remedy}"


def _target(found: re.Match, architecture: Architecture) -> str:
    """An earlier target stays, since it can change what the code means: before sm_70, a warp moved as one."""
    portable = int(found[2]) <= architecture.version and not found[3]
    return found[0] if portable else f"{found[1]}sm_{architecture.target}"
