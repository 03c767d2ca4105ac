"""From whatever a user names as a program to a cubin for one architecture."""

import os
import re
from pathlib import Path

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.names import demangle
from jaxmodel.tracer.compile import fatbin
from jaxmodel.tracer.compile.assembler import Module, assemble
from jaxmodel.tracer.compile.cuda_source import Options, Translator
from jaxmodel.tracer.compile.source_text import decode
from jaxmodel.traces.architectures import Architecture

PROGRAM_BYTES = 256 << 20
TEXT_NAME = "<program>"
CUBIN_MAGIC = b"\x7fELF"
EXAMPLES = {f"example:{path.name}": path for path in (Path(__file__).parents[1] / "examples").glob("*.cu")}

# Appended to the source: instantiates a template, and has the compiler say which function a name means and its type.
_PROBE = """
#line 1 "--kernel"
__device__ auto jaxmodel_kernel = &{name};
template <class T> __global__ void jaxmodel_type() {{}}
template __global__ void jaxmodel_type<decltype(jaxmodel_kernel)>();
"""
_NO_OPTIONS = Options()


def build(
    program: str | bytes | os.PathLike,
    architecture: Architecture,
    kernel: str | None = None,
    options: Options = _NO_OPTIONS,
) -> Module:
    """Compile a file or a text. What it holds is told from the content. A cubin stays as it is."""
    source, content = read(program)
    is_binary = content.startswith((CUBIN_MAGIC, fatbin.MAGIC))
    text = "" if is_binary else decode(content)
    if not is_binary and not is_ptx(text):
        return _from_source(text, source, architecture, kernel, options)
    if options.defines or options.includes or options.fast_math or (options.flags and is_binary):
        raise InputError(f"{source}: is already compiled, so macros, include folders, flags and fast math do not apply")
    if not is_binary:
        return Module(source, assemble(text, architecture, source, options.flags), text)
    if content.startswith(CUBIN_MAGIC):
        return Module(source, content)
    if module := fatbin.module(content, architecture, source):
        return module
    raise InputError(f"{source}: holds no device code")


def is_ptx(text: str) -> bool:
    return bool(re.search(r"^[ \t]*\.target\s+sm_", text, re.MULTILINE))


def read(program: str | bytes | os.PathLike) -> tuple[str, bytes]:
    """Its name, as the user would give it, and its content."""
    if isinstance(program, bytes):
        return TEXT_NAME, program
    if isinstance(program, str) and ("\n" in program or "__global__" in program):
        return TEXT_NAME, program.encode()
    path = EXAMPLES.get(program, program) if isinstance(program, str) else program
    will_read(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(PROGRAM_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{program}: {error.strerror}; give a .cu, .ptx or .cubin file, or {', '.join(EXAMPLES)}"
        ) from None
    if len(content) > PROGRAM_BYTES:
        raise InputError(f"{program}: is over {PROGRAM_BYTES >> 20} MiB, which is the limit for a program")
    return os.fspath(program), content


def _from_source(text: str, source: str, architecture: Architecture, kernel: str | None, options: Options) -> Module:
    if "\0" in text:
        raise InputError(f"{source}: is not CUDA C++, PTX or a cubin")
    translator = Translator(text, source, architecture, options)
    probed = kernel and not kernel.startswith("_Z")
    result = translator.translate(_PROBE.format(name=kernel) if probed else "")
    if probed and result.error.startswith("--kernel") and "<" not in str(kernel):
        result = translator.translate("")  # the name may yet match: in a namespace, or a template's only instance
    if result.error:
        raise InputError(result.error)
    entries = re.findall(r"\.entry\s+([\w$]+)", result.ptx)
    if not kernel and len(entries) == 1 and not entries[0].startswith("_Z"):  # only the probe tells its types
        typed = translator.translate(_PROBE.format(name=entries[0]))
        result = result if typed.error else typed
    chosen = re.search(r"jaxmodel_kernel = ([\w$]+)", result.ptx)
    kind = re.search(r"_Z13jaxmodel_type\w+", result.ptx)
    signature = re.search(r"\(\*\)(\(.*\))>\(\)", demangle(kind[0])) if kind else None
    binary = result.cubin or assemble(result.ptx, architecture, source)
    return Module(source, binary, result.ptx, chosen[1] if chosen else "", signature[1] if signature else "", text=text)
