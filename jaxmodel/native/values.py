"""Scalars and vectors of the native code, with NumPy's types, operators and names.

A scalar broadcasts over a vector, and a Python number takes the other operand's type. Types are never promoted.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jaxmodel.native.body import body

BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F32, F64 = (
    np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8")
)
Number: TypeAlias = "Value | int | float"


def _bits(dtype: np.dtype) -> int:
    return 1 if dtype == BOOL else 8 * dtype.itemsize


def type_text(dtype: np.dtype, lanes: int = 1) -> str:
    element = {F32: "float", F64: "double"}.get(dtype) or f"i{_bits(dtype)}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(signed: str, unsigned: str = "", real: str = "", reflected: bool = False) -> Any:
    def apply(self: "Value", other: Number) -> "Value":
        a, b = alike(other, self) if reflected else alike(self, other)
        operation = {"i": signed, "f": real}.get(a.dtype.kind, unsigned or signed)
        return computed(f"{operation} {a}, {b.text}", BOOL if "cmp" in operation else a.dtype, a.lanes)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    dtype: np.dtype
    lanes: int = 1

    __add__ = __radd__ = _operator("add", real="fadd")
    __sub__, __rsub__ = _operator("sub", real="fsub"), _operator("sub", real="fsub", reflected=True)
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __truediv__, __rtruediv__ = _operator("", real="fdiv"), _operator("", real="fdiv", reflected=True)
    __floordiv__, __mod__ = _operator("sdiv", "udiv"), _operator("srem", "urem")  # as in C: toward zero
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lt__, __le__ = _operator("icmp slt", "icmp ult", "fcmp olt"), _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt"), _operator("icmp sge", "icmp uge", "fcmp oge")
    __eq__, __ne__ = _operator("icmp eq", real="fcmp oeq"), _operator("icmp ne", real="fcmp une")
    _left, _right = _operator("shl"), _operator("ashr", "lshr")

    @property
    def bits(self) -> int:
        return _bits(self.dtype)

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the native code runs; use `when` or `where`")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return computed(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __lshift__(self, count: "Value | int") -> "Value":
        """Here and in `>>`, a count of the width or more shifts everything out."""
        if isinstance(count, int):
            return self._left(count) if count < self.bits else self & 0
        return where(count < self.bits, self._left(count.astype(self.dtype)), 0)

    def __rshift__(self, count: "Value | int") -> "Value":
        if isinstance(count, int):
            return self._right(min(count, self.bits - 1)) if count < self.bits or self.dtype.kind == "i" else self & 0
        if self.dtype.kind == "i":
            return self._right(minimum(count, self.bits - 1).astype(self.dtype))
        return where(count < self.bits, self._right(count.astype(self.dtype)), 0)

    def astype(self, dtype: np.dtype) -> "Value":
        """A real number that an integer cannot hold gives any value."""
        was_real, is_real, signed = self.dtype.kind == "f", dtype.kind == "f", "i" in (self.dtype.kind, dtype.kind)
        if was_real != is_real:
            sign = "s" if signed else "u"
            cast = f"fpto{sign}i" if was_real else f"{sign}itofp"
        elif _bits(dtype) == self.bits:
            return Value(self.text, dtype, self.lanes)
        elif _bits(dtype) < self.bits:
            cast = "fptrunc" if is_real else "trunc"
        else:
            cast = "fpext" if is_real else "sext" if self.dtype.kind == "i" else "zext"
        return computed(f"{cast} {self} to {type_text(dtype, self.lanes)}", dtype, self.lanes)

    def view(self, dtype: np.dtype) -> "Value":
        """The same bits. A mask of 32 bits is 32 booleans."""
        lanes = self.lanes * self.bits // _bits(dtype)
        if type_text(dtype, lanes) == self.type:
            return Value(self.text, dtype, lanes)
        return computed(f"bitcast {self} to {type_text(dtype, lanes)}", dtype, lanes)

    def spread(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if not self.text.startswith("%"):
            return Value(f"splat ({self})", self.dtype, lanes)
        first = computed(f"insertelement {type_text(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes)
        return first[np.zeros(lanes, int)]

    def __getitem__(self, index: "Value | int | slice | np.ndarray") -> "Value":
        """One element, or those at some places that are known now. A scalar has its value at every place."""
        if self.lanes == 1:
            return self
        if isinstance(index, slice | np.ndarray):
            places = np.arange(self.lanes)[index]
            return _shuffle(self, self, places) if len(places) > 1 else self[int(places[0])]
        return computed(f"extractelement {self}, {as_value(index, U32)}", self.dtype)

    def reduce(self, operation: str) -> "Value":
        """`add`, `and`, `or`, `xor`, `min` or `max` of a vector of integers."""
        if self.lanes == 1:
            return self
        sign = ("s" if self.dtype.kind == "i" else "u") * (operation in ("min", "max"))
        return call(f"llvm.vector.reduce.{sign}{operation}.{overload(self)}", [self], self[0])

    def all(self) -> "Value":
        return self.reduce("and")

    def any(self) -> "Value":
        return self.reduce("or")


def computed(expression: str, dtype: np.dtype, lanes: int = 1) -> Value:
    return Value(body().compute(expression), dtype, lanes)


def constant(number: Any, dtype: np.dtype) -> Value:
    """A number, or a vector of some."""
    if isinstance(number, np.ndarray):
        return Value(f"<{', '.join(str(constant(item, dtype)) for item in number.tolist())}>", dtype, len(number))
    if dtype.kind == "f":
        return Value("0x" + struct.pack(">d", float(dtype.type(number))).hex(), dtype)
    half = 1 << _bits(dtype) - 1
    return Value(str((int(number) + half) % (2 * half) - half), dtype)


def as_value(number: Number, dtype: np.dtype) -> Value:
    return number if isinstance(number, Value) else constant(number, dtype)


def alike(*numbers: Number) -> list[Value]:
    """Values of one type and length."""
    known = [number for number in numbers if isinstance(number, Value)]
    dtype, lanes = known[0].dtype, max(value.lanes for value in known)
    if any(value.dtype != dtype for value in known):
        raise TypeError(f"mixed types: {', '.join(str(value.dtype) for value in known)}")
    return [as_value(number, dtype).spread(lanes) for number in numbers]


def where(condition: Value, yes: Number, no: Number) -> Value:
    a, b = alike(yes, no)
    if condition.lanes > 1:
        a, b = a.spread(condition.lanes), b.spread(condition.lanes)
    return computed(f"select {condition}, {a}, {b}", a.dtype, a.lanes)


def minimum(a: Value, b: Number) -> Value:
    """`a` if either is not a number; so too `maximum`."""
    return where(a > b, b, a)


def maximum(a: Value, b: Number) -> Value:
    return where(a < b, b, a)


def clip(value: Value, low: Number, high: Number) -> Value:
    return minimum(maximum(value, low), high)


def isnan(value: Value) -> Value:
    return value != value


def _shuffle(a: Value, b: Value, places: np.ndarray) -> Value:
    return computed(f"shufflevector {a}, {b}, {constant(places, U32)}", a.dtype, len(places))


def interleave(parts: Sequence[Value]) -> Value:
    """Element 0 of each part, then element 1 of each, and so on. The parts number a power of two."""
    if len(parts) == 1:
        return parts[0]
    a, b = alike(interleave(parts[0::2]), interleave(parts[1::2]))
    if a.lanes == 1:
        return computed(f"insertelement {a.spread(2)}, {b}, i32 1", a.dtype, 2)
    return _shuffle(a, b, np.arange(2 * a.lanes).reshape(2, -1).T.ravel())


def concatenate(parts: Sequence[Value]) -> Value:
    """Vectors of one length, which number a power of two."""
    if len(parts) == 1:
        return parts[0]
    a, b = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return _shuffle(a, b, np.arange(2 * a.lanes))


def overload(value: Value) -> str:
    """A type as the name of an intrinsic spells it."""
    return f"{f'v{value.lanes}' * (value.lanes > 1)}{'f' if value.dtype.kind == 'f' else 'i'}{value.bits}"


def call(symbol: str, arguments: Sequence[Value], like: Value | None, callee: object = None) -> Any:
    """Call a function whose result has the type of `like`."""
    result = "void" if like is None else like.type
    body().declarations[f"declare {result} @{symbol}({', '.join(value.type for value in arguments)})"] = callee
    text = f"call {result} @{symbol}({', '.join(map(str, arguments))})"
    return body().lines.append(text) if like is None else computed(text, like.dtype, like.lanes)


def intrinsic(name: str, *numbers: Number) -> Value:
    """One of LLVM's functions whose arguments and result have one type: `fma`, `sqrt`, `floor`, `ctpop`."""
    values = alike(*numbers)
    flags = [constant(False, BOOL)] * (name in ("ctlz", "cttz"))  # zero is a valid argument
    return call(f"llvm.{name}.{overload(values[0])}", values + flags, values[0])
