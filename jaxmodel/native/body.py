"""The LLVM function that is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Body:
    def __init__(self) -> None:
        self.stack: list[str] = []  # allocations, which LLVM wants before all else
        self.lines: list[str] = []
        self.declarations: dict[str, Any] = {}  # each with the function that it names; None for an intrinsic
        self.result: Any = None  # an example of what the function returns
        self.block_start = 0  # in `lines`
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"n{self._names}"

    def compute(self, expression: str) -> str:
        self.lines.append(f"%{(name := self.name())} = {expression}")
        return f"%{name}"

    def end_block(self, terminator: str, following: str = "") -> None:
        self.lines += [terminator, f"{following or self.name()}:"]
        self.block_start = len(self.lines)


_BODY: ContextVar[Body] = ContextVar("body")
body = _BODY.get


@contextmanager
def new_body() -> Iterator[Body]:
    token = _BODY.set(Body())
    try:
        yield body()
    finally:
        _BODY.reset(token)
