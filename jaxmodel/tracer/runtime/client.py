"""The line to one process of the program: its calls arrive, and commands for stub.c go back."""

import ctypes
import os
import selectors
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from typing import Any, TypeVar

from jaxmodel.tracer.runtime.calls import CudaError, Status

PATIENCE = 0.1  # seconds between looks at the time limit
_COMMAND = struct.Struct("<7Q")
_HEADER = struct.Struct("<2i")
_Value = TypeVar("_Value", bound=Any)


class Command(IntEnum):
    RETURN = 0
    READ = 1
    READ_POINTED = 2
    MEASURE = 3
    WRITE = 4
    COPY = 5
    FILL = 6
    CALL = 7
    PRINT = 8


class HungUp(Exception):
    """The process has ended, or is to end."""


class Client:
    """Commands wait until an answer is needed or the call returns, so most calls take one round trip."""

    def __init__(self, channel: socket.socket, process: int, tick: Callable[[], None]) -> None:
        channel.settimeout(PATIENCE)
        self.channel, self.process, self.tick = channel, process, tick
        self.in_call = False
        self._queued = bytearray()

    def next_call(self) -> tuple[int, bytes]:
        """Its number, and its arguments."""
        size, number = _HEADER.unpack(self._receive(_HEADER.size))
        self.in_call = True
        return number, self._receive(size - _HEADER.size)

    def answer(self, value: int) -> None:
        if self.in_call:
            self._queue(Command.RETURN, size=value)
            self._send()
            self.in_call = False

    def read(self, address: int, size: int) -> bytes:
        self._queue(Command.READ, source=_not_null(address), size=size)
        return self._receive(size)

    def read_value(self, address: int, kind: type[_Value]) -> _Value:
        return kind.from_buffer_copy(self.read(address, ctypes.sizeof(kind)))

    def read_pointers(self, address: int, count: int) -> list[int]:
        return list(self.read_value(address, ctypes.c_uint64 * count)) if count else []

    def read_pointed(self, address: int, sizes: Sequence[int]) -> list[bytes]:
        """What each of an array of pointers points to."""
        for index, size in enumerate(sizes):
            self._queue(Command.READ_POINTED, source=_not_null(address) + 8 * index, size=size)
        return [self._receive(size) for size in sizes]

    def read_text(self, address: int) -> str:
        self._queue(Command.MEASURE, source=address)
        return self.read(address, int.from_bytes(self._receive(8), "little")).decode(errors="replace")

    def write(self, address: int, value: Any) -> None:
        """Bytes, a ctypes value, or an `int` as 64 bits: a pointer, a handle or a size."""
        content = value.to_bytes(8, "little") if isinstance(value, int) else bytes(value)
        self._queue(Command.WRITE, target=_not_null(address), size=len(content))
        self._queued += content

    def write_if_asked(self, address: int, value: Any) -> None:
        if address:
            self.write(address, value)

    def copy(self, target: int, source: int, size: int, rows: int = 1, pitches: tuple[int, int] = (0, 0)) -> None:
        self._queued += _COMMAND.pack(Command.COPY, target, source, size, rows, *pitches)

    def fill(self, target: int, byte: int, size: int, rows: int, pitch: int) -> None:
        self._queued += _COMMAND.pack(Command.FILL, target, byte, size, rows, pitch, 0)

    def call(self, function: int, first: int, second: int = 0, third: int = 0) -> None:
        self._queued += _COMMAND.pack(Command.CALL, function, first, second, third, 0, 0)

    def print(self, text: bytes) -> None:
        """Through the program's own `stdout`, so that it keeps its place among the host's lines."""
        self._queue(Command.PRINT, size=len(text))
        self._queued += text

    def finish(self) -> None:
        """Wait until the commands so far have been carried out."""
        if self._queued:
            self._queue(Command.MEASURE)
            self._receive(8)

    def has_called(self, patience: float) -> bool:
        """Whether its next call, or its end, comes within so many seconds."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.channel, selectors.EVENT_READ)
            return bool(selector.select(patience))

    def has_other_threads(self) -> bool:
        """Than the one in the call, and the stand-in's own."""
        with suppress(OSError):
            return len(os.listdir(f"/proc/{self.process}/task")) > 2
        return True

    def close(self) -> None:
        """The process ends, after it has printed what is left, if it is listening."""
        with closing(self.channel), suppress(OSError):
            self.channel.sendall(self._queued)

    def _queue(self, command: Command, target: int = 0, source: int = 0, size: int = 0) -> None:
        self._queued += _COMMAND.pack(command, target, source, size, 0, 0, 0)

    def _send(self) -> None:
        while self._queued:
            del self._queued[: self._patiently(self.channel.send, self._queued)]

    def _receive(self, size: int) -> bytes:
        self._send()
        parts = []
        while size:
            parts.append(self._patiently(self.channel.recv, min(size, 1 << 18)))
            size -= len(parts[-1])
        return b"".join(parts)

    def _patiently(self, transfer: Callable[[Any], _Value], argument: Any) -> _Value:
        while True:
            try:
                if result := transfer(argument):
                    return result
                raise HungUp
            except TimeoutError:
                self.tick()
            except ConnectionError:
                raise HungUp from None


def _not_null(address: int) -> int:
    if not address:
        raise CudaError(Status.INVALID_VALUE, "a pointer is null")
    return address
