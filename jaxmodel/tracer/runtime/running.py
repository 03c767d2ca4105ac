"""From a command to the traces of its launches."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.names import short_name
from jaxmodel.text import first_few
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.devices import device
from jaxmodel.tracer.engine import MAX_STEPS
from jaxmodel.tracer.runtime import building, executables
from jaxmodel.tracer.runtime.recorder import MOST_LAUNCHES, MOST_TRACE_BYTES, Clock, Copy, Recorder, Stop
from jaxmodel.tracer.runtime.server import Server
from jaxmodel.traces.schema import Trace

Command = str | os.PathLike | Sequence[str | os.PathLike]

log = logging.getLogger("jaxmodel")


@dataclass(frozen=True, repr=False)
class Run(Sequence[Trace]):
    """The traces of a program's recorded launches, in order. It goes wherever traces do."""

    traces: list[Trace]
    copies: list[Copy]
    launches: int  # recorded or not
    repeats: int  # launches that were known, and did not run again
    stopped: str = ""  # why the program or its recording was ended early, through no fault
    failure: str = ""  # why it did not end well
    interrupted: bool = False

    def __len__(self) -> int:
        return len(self.traces)

    def __getitem__(self, index: Any) -> Any:
        return self.traces[index]

    def __iter__(self) -> Iterator[Trace]:
        return iter(self.traces)

    def __repr__(self) -> str:
        return f"<Run with {len(self):,} of {self.launches:,} launches recorded>"


def record(
    command: Command,
    gpu: Gpu,
    clock: Clock,
    *,
    only: str | None = None,
    each: int | None = None,
    time_limit: float | None = None,
    max_steps: int = MAX_STEPS,
    build: str = "",
    flags: str = "",
    **options: Any,
) -> Run:
    """Run a program, and keep what was recorded however it ends. `options` are those of `subprocess.Popen`."""
    toolkit.root()
    words = _words(command)
    sources = executables.sources_of(words)
    if each is not None and each < 1:
        raise InputError(f"--each is a number of launches above 0, not {each}")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"--time-limit is a number of seconds above 0, not {time_limit}")
    if flags and not (sources or build):
        raise InputError(f"{words[0]}: is already compiled, so flags apply only with --build")
    if build and sources:
        raise InputError(f"{words[0]}: is a source file; with --build, name the program that the build makes")
    if options.get("stdout") == subprocess.PIPE:
        raise InputError("nothing would read a pipe; give `stdout` an open file")
    will_read(*words)
    recorder, target = Recorder(words[0], only, each, time_limit, max_steps, clock), device(gpu)
    if target.note:
        log.warning(target.note)
    ending: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() if sources or build else nullcontext("") as folder:
        if build:
            building.by_command(build, flags, target.architecture, Path(folder))
        if sources:
            program = building.from_sources(sources, flags, target.architecture, Path(folder))
            words = [words[0], *words[len(sources) :]]
        else:
            program = executables.locate(words[0])
        libraries = executables.stand_ins(program, words[0])
        sys.stdout.flush()
        recorder.start()
        try:
            status = Server(gpu, recorder).run(words, os.path.abspath(program), libraries, **options)
            ending["failure"] = _failure(status, recorder)
        except Stop as stop:
            ending["stopped"] = str(stop)
        except InputError as error:
            ending["failure"] = str(error)
        except KeyboardInterrupt:
            ending = {"failure": "interrupted", "interrupted": True}
    if recorder.cut_short:
        ending.setdefault("stopped", f"ended the program once it had the first {each} of each kernel's launches")
    if recorder.is_full:
        limits = f"{MOST_LAUNCHES:,} launches or {MOST_TRACE_BYTES >> 30} GiB of traces"
        ending.setdefault("stopped", f"stopped recording at the limit of {limits} (--each and --only record fewer)")
    copies = [step for step in recorder.timeline if isinstance(step, Copy)]
    return Run(recorder.traces, copies, recorder.launches, recorder.repeats, **ending)


def _words(command: Command) -> list[str]:
    if isinstance(command, str) and not os.path.exists(command):
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise InputError(f"{command}: {error}") from None
    else:
        words = [str(word) for word in ([command] if isinstance(command, str | os.PathLike) else command)]
    if not words:
        raise InputError("no program was given")
    return words


def _failure(status: int, recorder: Recorder) -> str:
    """Empty if the program ended well."""
    faults = []
    if status:
        faults.append(f"crashed: {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}")
    if not recorder.applications:
        faults.append(f"made no CUDA call that could be seen; if the runtime is linked into it, {executables.RELINK}")
    elif recorder.launched and not recorder.traces and not status:
        names = first_few([short_name(name) for name in recorder.launched])
        faults.append(f"no launch matches --only; it launched {names}")
    return f"{recorder.source}: {', and '.join(faults)}" if faults else ""
