"""Generates and builds the libraries that a program loads in place of NVIDIA's."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.errors import InputError
from jaxmodel.tracer import memory
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.runtime.api import CALLS
from jaxmodel.tracer.runtime.calls import Call
from jaxmodel.tracer.runtime.client import Command

RUNTIME = "libcudart.so.13"
_SHELF = Shelf("stand-ins", most_bytes=1 << 24, programs=True)
_PER_THREAD = re.compile(r"_pt(sz|ds)$")  # the same call, compiled for a default stream of each thread
_DRIVER_CALLS = [call.name for call in CALLS if re.match("cu[A-Z]", call.name)]
_ERROR_CODES = range(1000)


def runtime_library() -> bytes:
    key = key_of(source_version("tracer/runtime/**/*.py"), _fixed_part())
    if (library := _SHELF.load(key)) is None:
        _SHELF.save(key, library := _build(_runtime_source(), RUNTIME))
        _SHELF.trim()
    return library


def closed_library(name: str, functions: Iterable[str]) -> bytes:
    """Lets a program start without the real library. A call that the runtime does not serve ends the run."""
    lacking = [function for function in functions if function not in _DRIVER_CALLS]
    return _build("void jaxmodel_lacks(const char*);\n" + "".join(map(_lacking, lacking)), name)


def driver_library() -> bytes:
    """Only for the linker: it names the driver's functions that are served."""
    return _build("".join(f"void {name}(void) {{}}\n" for name in _DRIVER_CALLS), "libcuda.so.1", versioned=False)


def _fixed_part() -> str:
    numbers = {call.name: number for number, call in enumerate(CALLS)}
    constants = {"START": memory.START, "SIZE": memory.SIZE, **Command.__members__}
    constants |= {"LACKS": numbers["jaxmodel_lacks"], "UNREGISTER": numbers["__cudaUnregisterFatBinary"]}
    definitions = "".join(f"#define {name} {int(value)}L\n" for name, value in constants.items())
    return definitions + Path(__file__).with_name("stub.c").read_text(encoding="utf-8")


def _runtime_source() -> str:
    """Every function of NVIDIA's library is defined, so that one we lack stops only a program that calls it."""
    from elftools.elf.elffile import ELFFile

    real, fixed = toolkit.root() / "lib" / RUNTIME, _fixed_part()
    with real.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()  # type: ignore[union-attr]
        names = [s.name for s in symbols if s["st_info"]["type"] == "STT_FUNC" and s["st_shndx"] != "SHN_UNDEF"]
    numbers, parts = {call.name: number for number, call in enumerate(CALLS)}, [fixed]
    for name in [*names, *_DRIVER_CALLS]:
        if name in ("cudaGetErrorName", "cudaGetErrorString"):
            parts.append(_error_texts(name, real))
        elif f" {name}(" not in fixed and not name.startswith("cudaGetDriverEntryPoint"):
            number = numbers.get(_PER_THREAD.sub("", name))
            parts.append(_lacking(name) if number is None else _forwarding(name, number, CALLS[number]))
    return "".join(parts)


def _lacking(name: str) -> str:
    return f'void {name}(void) {{ jaxmodel_lacks("{name}"); }}\n'


def _forwarding(name: str, number: int, call: Call) -> str:
    """Every argument is made of integers, so a struct of its size and alignment is passed just as it is."""
    names = [field[0] for field in call.arguments._fields_]
    declared = []
    for field, kind, *_ in call.arguments._fields_:
        word = ctypes.alignment(kind)
        declared.append(f"struct {{ {'long' if word == 8 else 'int'} words[{ctypes.sizeof(kind) // word}]; }} {field}_")
    members = "".join(f"__typeof__({field}_) {field}_; " for field in names)
    values = "".join(f", {field}_" for field in names)
    return (
        f"long {name}({', '.join(declared) or 'void'}) {{\n"
        f"  struct {{ int size, number; {members}}} message = {{sizeof message, {number}{values}}};\n"
        f"  return {'' if call.gives_value or name in _DRIVER_CALLS else 'noted'}(forward(&message));\n}}\n"
    )


def _error_texts(name: str, real: Path) -> str:
    """NVIDIA's library gives these without a GPU."""
    function = ctypes.CDLL(str(real))[name]
    function.restype = ctypes.c_char_p
    texts = {code: function(code).decode().replace("\\", "\\\\").replace('"', '\\"') for code in (-1, *_ERROR_CODES)}
    cases = "".join(f'case {code}: return "{text}";\n' for code, text in texts.items() if text != texts[-1])
    return f'const char* {name}(int code) {{ switch (code) {{ {cases} }} return "{texts[-1]}"; }}\n'


def _build(source: str, name: str, versioned: bool = True) -> bytes:
    """NVIDIA gives the symbols of a library its name as their version."""
    if not shutil.which("gcc"):
        raise InputError("running a program needs gcc, as nvcc does; install it")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stub.c").write_text(source, encoding="utf-8")
        Path(folder, "versions").write_text(
            f"{re.sub(r'[^A-Za-z0-9.]', '_', name)} {{ global: *; }};", encoding="utf-8"
        )
        options = [
            "-shared",
            "-fPIC",
            "-pthread",
            "-w",
            f"-Wl,-soname={name}" + ",--version-script=versions" * versioned,
        ]
        result = subprocess.run(
            ["gcc", *options, "stub.c", "-o", "stub.so"], cwd=folder, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise InputError(f"gcc cannot build the stand-in for {name}: {' '.join(result.stderr.split())[:300]}")
        return Path(folder, "stub.so").read_bytes()
