"""Many pieces of one text, cut, compared and parsed all at once."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, streams
from jaxmodel.traces.arrays import ranges, to_numpy
from jaxmodel.traces.places import Place

T = TypeVar("T")
Text = bytes | memoryview
SPACE, NEWLINE = b" \n"


@dataclass(slots=True)
class Spans:
    """The pieces `data[start:end]`, which ascend and do not overlap."""

    data: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @staticmethod
    def lines(text: Text) -> "Spans":
        """Each with its newline, which the last is given if it lacks one."""
        data = np.frombuffer(ended(text), np.uint8)
        ends = np.flatnonzero(data == NEWLINE)
        edges = np.zeros(len(ends) + 1, np.int32)
        np.add(ends, 1, out=edges[1:], casting="unsafe")
        return Spans(data, edges[:-1], edges[1:])

    @staticmethod
    def of(array: pa.Array) -> "Spans":
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int32, len(array) + 1)
        return Spans(np.frombuffer(data or b"", np.uint8, edges[-1]), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: np.ndarray | slice) -> "Spans":
        return Spans(self.data, self.start[which], self.end[which])

    def text(self, index: int) -> bytes:
        return self.data[self.start[index] : self.end[index]].tobytes()

    def texts(self) -> list[bytes]:
        array, stride = self._view()
        return (array if stride == 1 else array.drop_null()).to_pylist()

    def _view(self, kind: pa.DataType = pa.binary()) -> tuple[pa.Array, int]:  # noqa: B008
        """An Arrow array over `data`, and the stride of the pieces in it: the gaps between them are nulls."""
        stride = 1 if np.array_equal(self.start[1:], self.end[:-1]) else 2
        offsets = np.zeros(stride * len(self) + 1, np.int32)
        offsets[:-1:stride], offsets[1::stride] = self.start, self.end
        offsets[-1] = self.end[-1] if len(self) else 0
        valid = pa.py_buffer(b"\x55" * (len(self) // 4 + 1)) if stride == 2 else None
        buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(kind, stride * len(self), buffers), stride

    def distinct(self) -> tuple["Spans", np.ndarray]:
        """A packed copy of the distinct pieces, and each piece's index in it."""
        array, stride = self._view()
        encoded = array.dictionary_encode()
        return Spans.of(encoded.dictionary), to_numpy(encoded.indices)[::stride].astype(np.intp)

    def integers(self, what: str) -> np.ndarray:
        """Decimal, or hexadecimal after `0x`."""
        array, stride = self._view(pa.string())
        try:
            return to_numpy(array.cast(pa.int64()))[::stride]
        except (pa.ArrowInvalid, UnicodeDecodeError):
            raise ValueError(f"{what} is no number") from None

    def words(self) -> "Words":
        """Every piece must begin or end at white space."""
        solid = np.zeros(len(self.data) + 2, bool)
        np.greater(self.data, SPACE, out=solid[1:-1])
        edges = np.flatnonzero(solid[1:] != solid[:-1])
        first = (np.searchsorted(edges, self.start) + (self.data.take(self.start, mode="clip") <= SPACE)) // 2
        count = (np.searchsorted(edges, self.end) + 1) // 2 - first
        return Words(Spans(self.data, edges[::2], edges[1::2]), first, count)


@dataclass(slots=True)
class Words:
    """The words of some pieces: piece i has `count[i]` of them, from `all[first[i]]` on."""

    all: Spans
    first: np.ndarray
    count: np.ndarray

    def column(self, index: int) -> Spans:
        self._need(index + 1)
        return self.all[self.first + index]

    def leading(self, counts: np.ndarray) -> Spans:
        self._need(counts)
        return self.all[ranges(self.first, counts)]

    def _need(self, counts: int | np.ndarray) -> None:
        if (self.count < counts).any():
            raise ValueError("the line has too few fields")


def ended(text: Text) -> Text:
    return text if text[-1:] == b"\n" else bytes(text) + b"\n"


def parse_text(parse: Callable[[Text], T], text: Text, source: str, first_line: int) -> T:
    """`parse(text)`, with its last line ended. On ValueError, halve the lines until the first at fault can be named."""
    text = ended(text)
    if len(text) > limits.LINE_BYTES:
        lines = Spans.lines(text)
        if (long := np.flatnonzero(lines.end - lines.start > limits.LINE_BYTES)).size:
            raise InputError(f"{source}:{first_line + long[0]}: {streams.TOO_LONG}")
    try:
        return parse(text)
    except ValueError as error:
        cause, lines = str(error), Spans.lines(text)
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            parse(text[lines.start[low] : lines.start[middle]])
            low = middle
        except ValueError as error:
            cause, high = str(error), middle
    raise garbled(source, first_line + low, cause, lines.text(low))


def parsed(place: Place, parse: Callable[[Spans], T]) -> Iterator[T]:
    """`parse_text` over a whole file, a buffer at a time."""
    line = 1
    with streams.opened(place) as stream:
        for text in map(bytes, streams.buffers(streams.parts(stream))):
            text = text.removeprefix(BOM_UTF8) if line == 1 else text
            yield parse_text(lambda part: parse(Spans.lines(part)), text, place.name, line)
            line += text.count(b"\n")


def garbled(source: str, line: int, cause: str, text: bytes) -> InputError:
    shown = text.strip()[:60].decode("latin-1")
    return InputError(f"{source}:{line}: {cause}, in {shown!a}; the file is damaged, so copy or trace it again")
