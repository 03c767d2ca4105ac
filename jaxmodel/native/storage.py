"""Memory, as the native code sees it. An address is a 64-bit unsigned Value."""

from typing import Any

import numpy as np

from jaxmodel.native.body import body
from jaxmodel.native.values import BOOL, U8, U64, Number, Value, as_value, computed, type_text


def pointer(address: Value) -> str:
    return "ptr " + body().compute(f"inttoptr {address} to ptr")


def load(address: Value, dtype: np.dtype, lanes: int = 1) -> Value:
    return computed(f"load {type_text(dtype, lanes)}, {pointer(address)}, align 1", dtype, lanes)


def store(address: Value, value: Value) -> None:
    body().lines.append(f"store {value}, {pointer(address)}, align 1")


def clear(address: Value, size: Value) -> None:
    body().declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
    body().lines.append(f"call void @llvm.memset.p0.i64({pointer(address)}, i8 0, {size}, i1 false)")


def prefetch(address: Value) -> None:
    """Any address will do: one that is not mapped is ignored."""
    body().declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
    body().lines.append(f"call void @llvm.prefetch.p0({pointer(address)}, i32 0, i32 3, i32 1)")


def _allocate(kind: str) -> str:
    body().stack.append(f"%{(name := body().name())} = alloca {kind}, align 64")
    return f"ptr %{name}"


class Variable:
    """What changes in a loop or under a condition."""

    def __init__(self, initial: Value) -> None:
        self._like, self._place = initial, _allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return computed(f"load {self._like.type}, {self._place}", self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, number: Number) -> None:
        body().lines.append(f"store {as_value(number, self._like.dtype).spread(self._like.lanes)}, {self._place}")


def pinned(value: Value) -> Value:
    """`value`, which LLVM must have computed by this point, and cannot use before it."""
    place = _allocate(value.type)
    body().lines.append(f"store volatile {value}, {place}")
    return computed(f"load volatile {value.type}, {place}", value.dtype, value.lanes)


class Array:
    """Items of a NumPy type at an address. An item that is a row is read and written as one vector."""

    def __init__(self, address: Value, dtype: np.dtype) -> None:
        self.address, self.dtype = address, dtype

    def at(self, index: Value | int) -> Value:
        return self.address + as_value(index, U64).astype(U64) * self.dtype.itemsize

    def __getitem__(self, index: Value | int) -> Any:
        return _read(self.at(index), self.dtype)

    def __setitem__(self, index: Value | int, number: Number) -> None:
        _write(self.at(index), self.dtype, number)

    def gather(self, indices: Value) -> Value:
        """The items at a vector of indices, all of which must be valid."""
        addresses, lanes = self.at(indices), indices.lanes
        result, pointers = type_text(self.dtype, lanes), f"<{lanes} x ptr>"
        symbol = f"@llvm.masked.gather.v{lanes}{self.dtype.kind.replace('u', 'i')}{8 * self.dtype.itemsize}.v{lanes}p0"
        body().declarations[f"declare {result} {symbol}({pointers}, {type_text(BOOL, lanes)}, {result})"] = None
        places, every = body().compute(f"inttoptr {addresses} to {pointers}"), as_value(True, BOOL).spread(lanes)
        return computed(f"call {result} {symbol}({pointers} {places}, {every}, {result} poison)", self.dtype, lanes)


def spill(*vectors: Value) -> Array:
    """A copy on the stack of vectors of one type, one after another, to index when the code runs."""
    size = vectors[0].lanes * vectors[0].dtype.itemsize
    address = computed(f"ptrtoint {_allocate(type_text(U8, len(vectors) * size))} to i64", U64)
    for number, vector in enumerate(vectors):
        store(address + number * size if number else address, vector)
    return Array(address, vectors[0].dtype)


def pinned_array(vector: Value) -> Array:
    """Like `spill`, but its items are really loaded: quicker than taking all of them out of a vector register."""
    return Array(pinned(spill(vector).address), vector.dtype)


class Struct:
    """The fields of a NumPy structured type at an address, so that Python and the native code share one layout."""

    address: Value
    dtype: Any

    def __init__(self, address: Value, dtype: np.dtype) -> None:
        vars(self).update(address=address, dtype=dtype)

    def array(self, name: str) -> Array:
        """A field that has a shape, to index along its first axis."""
        field, offset = self.dtype.fields[name]
        return Array(self.address + offset, np.dtype((field.base, field.shape[1:])))

    def __getattr__(self, name: str) -> Any:
        field, offset = self.dtype.fields[name]
        return _read(self.address + offset, field)

    def __setattr__(self, name: str, number: Number) -> None:
        field, offset = self.dtype.fields[name]
        _write(self.address + offset, field, number)


def _read(address: Value, dtype: np.dtype) -> Value | Struct:
    return Struct(address, dtype) if dtype.names else load(address, dtype.base, dtype.itemsize // dtype.base.itemsize)


def _write(address: Value, dtype: np.dtype, number: Number) -> None:
    store(address, as_value(number, dtype.base).astype(dtype.base).spread(dtype.itemsize // dtype.base.itemsize))
