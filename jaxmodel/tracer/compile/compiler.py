"""CUDA C++ to PTX, and PTX to a cubin."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.names import demangle
from jaxmodel.tracer.compile import toolkit

PROGRAM_BYTES = 256 << 20
PTX_VERSION = (9, 0)  # the newest that the pinned ptxas reads
TEXT_NAME = "<program>"
EXAMPLES = {f"example:{path.name}": path for path in (Path(__file__).parents[1] / "examples").glob("*.cu")}

# Appended to the source: instantiates a template, and has the compiler say which function a name means and its type.
_PROBE = """
#line 1 "--kernel"
__device__ auto jaxmodel_kernel = &{name};
template <class T> __global__ void jaxmodel_type() {{}}
template __global__ void jaxmodel_type<decltype(jaxmodel_kernel)>();
"""


class Module(NamedTuple):
    source: str  # as the user would name it
    cubin: bytes
    ptx: str = ""
    chosen: str = ""  # the symbol of the kernel asked for, where the compiler resolved its name
    signature: str = ""  # and its parameters: `(float*, int)`


def build(
    program: str | bytes | os.PathLike,
    kernel: str | None,
    defines: Mapping[str, object],
    includes: Sequence[str | os.PathLike],
    fast_math: bool,
) -> Module:
    """Compile a file or a text. What it holds is told from the content."""
    source, content = _read(program)
    if content.startswith(b"\x7fELF"):
        module = Module(source, content)
    elif re.search(r"^\s*\.target\s+sm_", text := _decode(content), re.MULTILINE):
        module = Module(source, _assemble(text, source), text)
    else:
        return _from_source(text, source, kernel, defines, includes, fast_math)
    if defines or includes or fast_math:
        raise InputError(f"{source}: is already compiled, so macros, include folders and fast math do not apply")
    return module


def _read(program: str | bytes | os.PathLike) -> tuple[str, bytes]:
    if isinstance(program, bytes):
        return TEXT_NAME, program
    if isinstance(program, str) and ("\n" in program or "__global__" in program):
        return TEXT_NAME, program.encode()
    path = EXAMPLES.get(program, program) if isinstance(program, str) else program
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


def _decode(content: bytes | bytearray) -> str:
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return re.sub(r"\r\n?", "\n", content.decode(encoding, "replace")).rstrip("\0\x1a")


def _from_source(
    text: str,
    source: str,
    kernel: str | None,
    defines: Mapping[str, object],
    includes: Sequence[str | os.PathLike],
    fast_math: bool,
) -> Module:
    if "\0" in text:
        raise InputError(f"{source}: is not CUDA C++, PTX or a cubin")
    folders = [str(Path(folder).expanduser().resolve()) for folder in (Path(source).parent, *includes)]
    macros = "".join(
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n" for name, value in defines.items()
    )
    text = f'#line 1 "-D"\n{macros}#line 1 "{_quotable(source)}"\n{text}\n'
    options = ["-arch=compute_90a", "-std=c++17", "-lineinfo", "-w", *["--use_fast_math"] * fast_math]

    def translate(text: str) -> tuple[str, str]:
        # NVRTC is quick and needs no host compiler, but knows neither host code nor the standard library.
        ptx, log = _nvrtc(text, folders, options)
        return _nvcc(text, folders, options) if not ptx and shutil.which("gcc") else (ptx, log)

    probed = kernel and not kernel.startswith("_Z")
    ptx, log = translate(text + _PROBE.format(name=kernel) if probed else text)
    if not ptx and probed and _first_error(log).startswith("--kernel") and "<" not in str(kernel):
        ptx, log = translate(text)  # the name may yet match: in a namespace, or a template's only instance
    if not ptx:
        remedy = "" if shutil.which("gcc") else " (host code and standard headers need g++ installed)"
        raise InputError(_first_error(log) + remedy)
    entries = re.findall(r"\.entry\s+([\w$]+)", ptx)
    if not kernel and len(entries) == 1 and not entries[0].startswith("_Z"):  # only the probe tells its types
        ptx = translate(text + _PROBE.format(name=entries[0]))[0] or ptx
    chosen = re.search(r"jaxmodel_kernel = ([\w$]+)", ptx)
    kind = re.search(r"_Z13jaxmodel_type\w+", ptx)
    signature = re.search(r"\(\*\)(\(.*\))>\(\)", demangle(kind[0])) if kind else None
    return Module(source, _assemble(ptx, source), ptx, chosen[1] if chosen else "", signature[1] if signature else "")


def _quotable(source: str) -> str:
    return re.sub(r'["\\\n]', "_", source)


def _first_error(log: str) -> str:
    """`file:line: message`, from a log in the style of NVRTC, nvcc or gcc."""
    found = re.search(r"^(.*?)(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error[^:]*: (.*)", log, re.MULTILINE)
    if not found:
        return f"the compiler failed: {' '.join(log.split())[:300]}"
    place = found[1] if found[1] in ("--kernel", "-D") else f"{found[1]}:{found[2] or found[3]}"
    return f"{place}: does not compile: {found[4].strip()}"


def _nvrtc(text: str, folders: list[str], options: list[str]) -> tuple[str, str]:
    """PTX, empty on failure, and the log."""
    headers = toolkit.root() / "include"
    from cuda.bindings import nvrtc

    options = [*options, *(f"-I{folder}" for folder in (*folders, headers, headers / "cccl")), "--device-int128"]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"program.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return "", _decode(log)
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        return _decode(ptx), ""
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _nvcc(text: str, folders: list[str], options: list[str]) -> tuple[str, str]:
    # nvcc hands its arguments to a shell, so the user's names reach it only in the text and the environment.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.cu").write_text(text, encoding="utf-8")
        options = [*options, "--expt-relaxed-constexpr", "--extended-lambda", "-ptx", "program.cu"]
        result = toolkit.run("nvcc", *options, folder=folder, CPATH=os.pathsep.join(folders))
        return "" if result.returncode else _decode(Path(folder, "program.ptx").read_bytes()), result.stderr


def _assemble(ptx: str, source: str) -> bytes:
    # A newer producer rarely uses anything new, and ptxas refuses by name whatever is.
    ptx = re.sub(
        r"(?m)^([ \t]*\.version\s+)(\d+)\.(\d+)",
        lambda found: "{}{}.{}".format(found[1], *min(PTX_VERSION, (int(found[2]), int(found[3])))),
        ptx,
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.ptx").write_text(ptx, encoding="ascii", errors="replace")
        result = toolkit.run("ptxas", "-arch=sm_90a", "-lineinfo", "program.ptx", "-o", "program.cubin", folder=folder)
        if not result.returncode:
            return Path(folder, "program.cubin").read_bytes()
    found = re.search(r"(?:line (\d+); )?(?:error|fatal) *: (.*)", result.stderr)
    line = f" line {found[1]} of" if found and found[1] else ""
    raise InputError(f"{source}:{line} the PTX does not assemble: {found[2] if found else result.stderr[:300]}")
