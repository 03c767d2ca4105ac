"""Results go to standard output; progress and warnings go to standard error."""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxmodel.text import plain

QUIET_SECONDS = 0.5  # shorter work shows no bar


def warn(message: str) -> None:
    print(f"note: {plain(message)}", file=sys.stderr)


closing_notes: list[str] = []  # for `warn` once a command has succeeded, since a refusal stands alone


class WarningHandler(logging.Handler):
    """Shows the library's logged warnings as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def print_json(result: dict[str, Any]) -> None:
    """Print one object. Arrays become lists, and NaN and infinities null."""
    loose = json.dumps(result, default=lambda array: array.tolist())
    print(json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=1 if sys.stdout.isatty() else None))


def show(*renderables: Any) -> None:
    """Print Rich tables and strings. A string is always text, never markup."""
    from rich.console import Console

    # A pipe or a file has no width: nothing is cut or folded to fit one.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    with console.capture() as capture:
        for renderable in renderables:
            console.print(renderable)
    sys.stdout.write("".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines()))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float, float], None]]:
    """Yield `progress(done, total)`. If standard error is a terminal, long work gets a bar, which pulses until then."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None)
    timer = threading.Timer(QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
