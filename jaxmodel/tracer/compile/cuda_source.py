"""CUDA C++ to PTX, by the quickest compiler that accepts it."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import assembler, host_code, toolkit
from jaxmodel.tracer.compile.source_text import decode
from jaxmodel.traces.architectures import Architecture

STANDARDS = ("-std=c++17", "-std=c++20")  # nvcc's default first
ARCHITECTURE_FLAGS = ("-arch", "-code", "-gencode", "--gpu-architecture", "--gpu-code", "--generate-code")
_MOST_REPAIRS = 8  # rounds of leaving out host code, each of which can break the code that used it

_ERROR = re.compile(r"^(.*?)(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error[^:]*: (.*)", re.MULTILINE)
_MISSING_HEADER = re.compile(r"fatal error: ([\w/.+-]+): No such file")


class Options(NamedTuple):
    defines: Mapping[str, object] = MappingProxyType({})
    includes: Sequence[str | os.PathLike] = ()
    fast_math: bool = False
    flags: Sequence[str] = ()  # as nvcc takes them


class Problem(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        place = self.file if self.file in ("--kernel", "-D") else f"{self.file}:{self.line}"
        remedy = host_code.remedy(found[1]) if (found := re.match(r"(\S+): No such file", self.text)) else ""
        if self.text == "texture is not a template":
            remedy = "; CUDA 12 removed texture references, so pass a cudaTextureObject_t"
        return f"{place}: does not compile: {self.text}{remedy}"


class Result(NamedTuple):
    ptx: str = ""
    cubin: bytes = b""  # if the compiler made that too
    problems: Sequence[Problem] = ()
    error: str = ""  # one line, if it failed


def split_flags(flags: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise InputError(f"the compiler flags {flags!r}: {str(error).lower()}") from None


def chooses_architecture(flag: str) -> bool:
    return flag.partition("=")[0] in ARCHITECTURE_FLAGS


class Translator:
    def __init__(self, text: str, source: str, architecture: Architecture, options: Options) -> None:
        self.source, self.architecture, self.flags = source, architecture, list(options.flags)
        self.has_gcc = bool(shutil.which("gcc"))
        if flag := next(filter(chooses_architecture, self.flags), None):
            raise InputError(f"{flag}: --gpu chooses the architecture; leave this flag out")
        if self.flags and not self.has_gcc:
            raise InputError("compiler flags go to nvcc, which needs g++ installed")
        self.folders = [str(Path(name).expanduser().resolve()) for name in (Path(source).parent, *options.includes)]
        self.macros = "".join(
            f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
            for name, value in options.defines.items()
        )
        quotable = re.sub(r'["\\\n]', "_", source)
        self.text = f'#line 1 "-D"\n{self.macros}#line 1 "{quotable}"\n{text}\n'
        self.options = ["-lineinfo", "-w", *["--use_fast_math"] * options.fast_math]
        self.standards = [[]] if any(re.match("--?std", flag) for flag in self.flags) else [[s] for s in STANDARDS]
        self.absent: list[str] = []  # the headers of libraries that are not installed

    def translate(self, probe: str) -> Result:
        """The source with `probe` at its end."""
        text = self.text + probe
        # NVRTC is quick and needs no host compiler, but knows neither host code nor the standard library.
        failures = []
        for standard in () if self.flags else self.standards:
            if not (result := self._nvrtc(text, standard)).error or _only_the_probe_failed(result):
                return result
            failures.append(result)
        if not self.has_gcc:
            return failures[0]._replace(
                error=f"{failures[0].error} (host code and standard headers need g++ installed)"
            )
        failures = []
        for standard in self.standards:
            if not (result := self._nvcc(text, standard)).error or _only_the_probe_failed(result):
                return result
            failures.append(result)
        failure, standard = min(zip(failures, self.standards, strict=True), key=lambda pair: len(pair[0].problems))
        return self._without_broken_host_code(text, standard, failure)

    def _without_broken_host_code(self, text: str, standard: list[str], failure: Result) -> Result:
        """Host code never runs, so what does not compile is left out."""
        expanded = self._nvcc(text, [*standard, "-E"]) if failure.problems else failure
        if expanded.error:
            return failure
        text, causes = expanded.ptx, []
        for _ in range(_MOST_REPAIRS):
            repair = host_code.leave_out(text, [(problem.file, problem.line) for problem in failure.problems])
            causes += [problem for problem in failure.problems if (problem.file, problem.line) not in repair.harmless]
            if repair.text == text:
                break
            text, failure = repair.text, self._nvcc(repair.text, [*standard, host_code.ALREADY_EXPANDED])
            if not failure.error or not failure.problems or _only_the_probe_failed(failure):
                return failure
        lacking = f" ({self.absent[0]} is not installed)" if self.absent else ""
        return failure._replace(error=f"{(causes or failure.problems)[0]}{lacking}")

    def _nvrtc(self, text: str, standard: list[str]) -> Result:
        headers = toolkit.root() / "include"
        from cuda.bindings import nvrtc

        folders = [f"-I{folder}" for folder in (*self.folders, headers, headers / "cccl")]
        options = [f"-arch=compute_{self.architecture.target}", *standard, *self.options, *folders, "--device-int128"]
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"program.cu", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
                nvrtc.nvrtcGetProgramLog(program, log)
                return self._failure(decode(log))
            ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
            nvrtc.nvrtcGetPTX(program, ptx)
            return Result(decode(ptx))
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def _nvcc(self, text: str, extra: list[str]) -> Result:
        """With `-E`, the result's `ptx` is the preprocessed text."""
        # nvcc hands its arguments to a shell, so the names of files reach it only in the text and the environment.
        with tempfile.TemporaryDirectory() as name:
            folder, flags = Path(name), _without_includes(self.flags)
            if flags != self.flags and host_code.ALREADY_EXPANDED not in extra:  # such files need the macros too
                (folder / "macros.h").write_text(self.macros, encoding="utf-8")
                flags = ["-include", str(folder / "macros.h"), *self.flags]
            (folder / "program.cu").write_text(text, encoding="utf-8")
            for header in self.absent:
                host_code.write_stand_in(folder / "absent" / header)
            # A user's flags may be for ptxas, or name files: then nvcc does all the steps, in the user's own folder.
            whole = bool(self.flags) and "-E" not in extra
            phase = ["-cubin", "--keep", f"--keep-dir={folder}"] if whole else [] if "-E" in extra else ["-ptx"]
            options = [f"-arch=sm_{self.architecture.target}", "--expt-relaxed-constexpr", "--extended-lambda"]
            options += [*extra, *self.options, *flags, *phase, str(folder / "program.cu")]
            output = folder / ("program.cubin" if whole else "program.ptx")
            paths = os.pathsep.join([*self.folders, str(folder / "absent")])
            result = toolkit.run(
                "nvcc", *options, "-o", str(output), folder=Path() if self.flags else folder, CPATH=paths
            )
            if not result.returncode and output.exists() and (folder / "program.ptx").exists():
                return Result(decode((folder / "program.ptx").read_bytes()), output.read_bytes() if whole else b"")
        missing = _MISSING_HEADER.search(result.stderr)
        if missing and host_code.is_host_library(missing[1]) and missing[1] not in self.absent:
            self.absent.append(missing[1])
            return self._nvcc(text, extra)
        return self._failure(result.stderr)

    def _failure(self, log: str) -> Result:
        """From a log in the style of NVRTC, nvcc or gcc."""
        problems = [Problem(found[1], int(found[2] or found[3]), found[4].strip()) for found in _ERROR.finditer(log)]
        if problems:
            return Result(problems=problems, error=str(problems[0]))
        if log.startswith("ptxas"):
            return Result(error=assembler.refusal(log, self.architecture, self.source))
        return Result(error=f"{self.source}: the compiler failed: {' '.join(log.split())[:300] or 'it wrote no code'}")


def _without_includes(flags: list[str]) -> list[str]:
    """Without `-include FILE`, in any spelling."""
    names = ("-include", "--pre-include")
    pairs = zip(["", *flags], flags, strict=False)
    return [flag for before, flag in pairs if before not in names and flag.partition("=")[0] not in names]


def _only_the_probe_failed(result: Result) -> bool:
    return bool(result.problems) and all(problem.file == "--kernel" for problem in result.problems)
