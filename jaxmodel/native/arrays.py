"""NumPy arrays as a `native` function sees them. Every index is checked, and none counts from the end."""

from collections.abc import Callable
from contextvars import ContextVar
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxmodel.native.body import body
from jaxmodel.native.storage import load, store
from jaxmodel.native.values import BOOL, F64, I32, I64, U8, U64, Number, Value, as_value, call, where

F = TypeVar("F", bound=Callable[..., Any])

# NumPy's binary interface fixes where an array object keeps the addresses of its data and of its shape.
_DATA, _SHAPE = object.__basicsize__, object.__basicsize__ + 16

OUT_OF_BOUNDS: ContextVar[str] = ContextVar("the label that a bad index leads to")


def _require(condition: Value) -> None:
    rest = body().name()
    body().end_block(f"br {condition}, label %{rest}, label %{OUT_OF_BOUNDS.get()}", rest)


class View(NamedTuple):
    """An array, a row of one, or with no shape one item. The fields of a record are read by name."""

    address: Value
    dtype: np.dtype
    shape: tuple[Any, ...]

    @staticmethod
    def of_ndarray(address: Value, dtype: np.dtype, dimensions: int) -> "View":
        shape = load(address + _SHAPE, U64)
        return View(load(address + _DATA, U64), dtype, tuple(load(shape + 8 * n, I64) for n in range(dimensions)))

    def at(self, index: Number) -> "View":
        length, *rest = (as_value(number, I64).astype(U64) for number in self.shape)
        place = as_value(index, I64).astype(U64)
        _require(place < length)
        return View(self.address + place * prod(rest, start=self.dtype.itemsize), self.dtype, self.shape[1:])

    def field(self, name: str) -> "View":
        assert self.dtype.fields and not self.shape, "only one record has fields"
        dtype, offset = self.dtype.fields[name][:2]
        return View(self.address + offset, dtype.base, dtype.shape)

    def read(self) -> "Value | View":
        """A number widens to 64 bits. Anything else stays where it is."""
        if self.shape or self.dtype.names:
            return self
        if self.dtype == BOOL:
            return load(self.address, U8) != 0
        return load(self.address, self.dtype).astype(F64 if self.dtype.kind == "f" else I64)

    def write(self, value: Value) -> None:
        assert not (self.shape or self.dtype.names), "only a number can be assigned to"
        store(self.address, value.astype(U8 if self.dtype == BOOL else self.dtype))


def primitive(function: F) -> F:
    """Mark a function that works on `Value`s and `View`s, so that a `native` function calls it as it is."""
    function.is_primitive = True  # type: ignore[attr-defined]
    return function


def _span(text: View, start: Number, size: Number) -> tuple[Value, Value]:
    """The address and the size of some bytes, all of which must be there."""
    assert text.dtype == U8
    first, count, length = (as_value(number, I64).astype(U64) for number in (start, size, *text.shape))
    _require((first <= length) & (count <= length - first))
    return text.address + first, count


@primitive
def eight_bytes(text: Any, start: Any) -> Any:
    """As one integer, to compare them at once."""
    return load(_span(text, start, 8)[0], I64)


@primitive
def differences(one: Any, start: Any, other: Any, other_start: Any) -> Any:
    """A bit for each of 64 bytes of two texts, which is set where they differ."""
    return (load(_span(one, start, 64)[0], U8, 64) != load(_span(other, other_start, 64)[0], U8, 64)).view(I64)


@primitive
def same_bytes(one: Any, start: Any, other: Any, other_start: Any, size: Any) -> Any:
    """`one[start:][:size] == other[other_start:][:size]`"""
    (first, count), (second, _) = _span(one, start, size), _span(other, other_start, size)
    return call("memcmp", [first, second, count], as_value(0, I32)) == 0


@primitive
def find(text: Any, byte: Any, start: Any) -> Any:
    """The first place of a byte from `start` on, or else the length of the text."""
    address, count = _span(text, start, text.shape[0] - start)
    found = call("memchr", [address, as_value(byte, I32), count], address)
    return where(found == 0, text.shape[0], (found - text.address).astype(I64))
