"""Results go to standard output; progress and warnings go to standard error."""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    """Print one object. Arrays become lists, and NaN and infinities null. An iterator is printed as it yields."""
    if sys.stdout.isatty():
        print(json.dumps(json.loads("".join(_json_pieces(result))), indent=1))
    else:
        sys.stdout.writelines(_json_pieces(result))


def _json_pieces(result: dict[str, Any]) -> Iterator[str]:
    yield "{"
    for place, (name, value) in enumerate(result.items()):
        yield f"{',' * bool(place)}{_json(name)}:"
        if isinstance(value, Iterator):
            yield "["
            yield from ("," * bool(index) + _json(item) for index, item in enumerate(value))
            yield "]"
        else:
            yield _json(value)
    yield "}\n"


def _json(value: Any) -> str:
    """In ASCII, whatever the encoding of the output. orjson is ten times as fast, but cannot escape the rest."""
    import orjson

    def plain_value(array: Any) -> Any:
        return array.tolist()

    with suppress(orjson.JSONEncodeError, UnicodeDecodeError):
        return orjson.dumps(value, plain_value).decode("ascii")
    return json.dumps(json.loads(json.dumps(value, default=plain_value), parse_constant=lambda _: None))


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
