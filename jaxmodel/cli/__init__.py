"""The command line. A command is one file with a function `command`, and one line in `COMMANDS`."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Annotated

import typer

from jaxmodel import __version__
from jaxmodel.cli.output import WarningHandler, closing_notes, warn
from jaxmodel.cli.parsing import Command, repeat_options, spread_groups
from jaxmodel.errors import InputError
from jaxmodel.files import job
from jaxmodel.text import plain

# In the order of `--help`. Their files import JAX, Arrow and Rich only inside `command`.
COMMANDS = [
    "predict",
    "compare",
    "cache",
    "ppt-gpu-report",
    "convert",
    "sweep",
    "sensitivity",
    "optimize",
    "calibrate",
    "validate",
    "trace",
    "run",
    "tune",
    "report",
    "gpus",
    "clear-cache",
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print("jaxmodel", __version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Predict how long a CUDA kernel takes on a GPU, real or imagined, and why.

    Try: jaxmodel predict example:gemm_tiled --gpu a100
    """


def build(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in names:
        module = import_module(f"jaxmodel.cli.{name.replace('-', '_')}")
        app.command(name, cls=Command, context_settings=getattr(module, "CONTEXT", None))(spread_groups(module.command))
    return app


@contextmanager
def _as_a_program() -> Iterator[None]:
    """Termination unwinds, so that nothing unfinished stays behind. Libraries' warnings need -W to show."""

    def unwind(number: int, _: object) -> None:
        sys.exit(128 + number)

    with ExitStack() as stack:
        # Importing JAX makes many objects and no garbage. Looking for some, and again at exit, adds a quarter.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        stack.enter_context(warnings.catch_warnings(action="ignore", append=True))
        for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, unwind))
        yield


@job()
@_as_a_program()
def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0, 1 for bad input, 2 for bad usage, 130 after Ctrl-C, or 143 when terminated."""
    arguments = repeat_options(sys.argv[1:] if arguments is None else arguments)
    logging.getLogger("jaxmodel").handlers = [WarningHandler()]
    closing_notes.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            build([name for name in COMMANDS if arguments[:1] == [name]] or COMMANDS)(arguments, prog_name="jaxmodel")
        finally:
            sys.stdout.flush()
    except SystemExit as ending:
        for note in () if ending.code else closing_notes:
            warn(note)
        raise
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(1)
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error))
    except MemoryError:
        _fail("out of memory; choose fewer kernels with --only or --launches")


def _fail(message: str) -> None:
    print(f"jaxmodel: {plain(message)}", file=sys.stderr)
    sys.exit(1)
