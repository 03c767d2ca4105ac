"""Numbers of every width, as registers hold them."""

from typing import NamedTuple

import numpy as np

from jaxmodel.native.values import F32, F64, I32, U32, Value, constant, isnan, maximum, minimum, where
from jaxmodel.tracer.compile.sass import Operand
from jaxmodel.tracer.machine.warp import Warp, with_sign


class Format(NamedTuple):
    """A floating-point format: a sign, an exponent and a fraction."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def nan(self) -> int:
        return (1 << self.bits - 1) - 1

    @property
    def largest(self) -> int:
        """The bits of the largest finite number."""
        return self.nan - (1 << self.fraction_bits if self.has_infinity else 1)


DOUBLE, SINGLE, HALF, BFLOAT, TENSOR_FLOAT = Format(11, 52), Format(8, 23), Format(5, 10), Format(8, 7), Format(8, 10)
FORMATS = {
    "F64": DOUBLE,
    "F32": SINGLE,
    "TF32": TENSOR_FLOAT,
    "F16": HALF,
    "BF16": BFLOAT,
    "E4M3": Format(4, 3, has_infinity=False),
    "E5M2": Format(5, 2),
}
INTEGERS = {f"{letter}{8 * size}": np.dtype(f"{kind}{size}") for letter, kind in ("Si", "Uu") for size in (1, 2, 4, 8)}
_SHIFTS = {"B1": 8, "B2": 16, "B3": 24, "H1": 16, "H1_H1": 16}


def widen(bits: Value, form: Format) -> Value:
    """The number in a word's low bits, as a float32."""
    shift = SINGLE.fraction_bits - form.fraction_bits
    if form.exponent_bits == SINGLE.exponent_bits:
        return (bits << shift).view(F32)
    magnitude = bits & form.nan
    normal = (magnitude << shift) + (SINGLE.bias - form.bias << SINGLE.fraction_bits)
    subnormal = magnitude.view(I32).astype(F32) * 2.0 ** (1 - form.bias - form.fraction_bits)
    finite = where(magnitude < 1 << form.fraction_bits, subnormal.view(U32), normal)
    return (where(magnitude > form.largest, normal | SINGLE.largest + 1, finite) | bits >> form.bits - 1 << 31).view(
        F32
    )


def narrow(value: Value, form: Format, direction: str = "nearest", saturating: bool = False) -> Value:
    """A float32 or float64, rounded to a format with fewer digits, in a word's low bits."""
    origin, bits = DOUBLE if value.dtype == F64 else SINGLE, value.view(np.dtype(f"u{value.bits // 8}"))
    magnitude, negative = bits & origin.nan, bits > origin.nan
    exponent = maximum(magnitude >> origin.fraction_bits, 1)
    significand = magnitude - (exponent - 1 << origin.fraction_bits)
    # Below the format's lowest exponent, more digits are dropped instead.
    lowest = origin.bias - form.bias + 1
    kept_exponent = maximum(exponent, lowest)
    dropped = minimum(kept_exponent - exponent + (origin.fraction_bits - form.fraction_bits), origin.fraction_bits + 2)
    rest = (constant(1, bits.dtype) << dropped) - 1
    ceiling = constant(form.largest + (not saturating), bits.dtype)
    if direction == "nearest":
        nudge = (rest >> 1) + (significand >> dropped & 1)  # a tie goes to the even side
    else:
        outward = {"down": negative, "up": ~negative, "zero": negative & False}[direction]
        nudge = where(outward, rest, 0)
        ceiling = where(outward | (magnitude > origin.largest), ceiling, form.largest)
    code = minimum((significand + nudge >> dropped) + (kept_exponent - lowest << form.fraction_bits), ceiling)
    return where(isnan(value), form.nan, code | negative.astype(bits.dtype) << form.bits - 1).astype(U32)


def parts(word: Value, bits: int, signed: bool) -> list[Value]:
    """The integers that are packed in a word, from the lowest, each as an int32."""
    shifted = (word << 32 - bits - start for start in range(0, 32, bits))
    return [((top.view(I32) if signed else top) >> 32 - bits).view(I32) for top in shifted]


def packed(values: list[Value], bits: int) -> Value:
    word = constant(0, U32)
    for place, value in enumerate(values):
        word |= (value.view(U32) & (1 << bits) - 1) << place * bits
    return word


def selected(w: Warp, operand: Operand) -> Value:
    """A word, with the byte or half that the operand names moved to its low end."""
    return w.word(operand) >> _SHIFTS.get(operand.suffix, 0)


def read_integer(w: Warp, operand: Operand, dtype: np.dtype) -> Value:
    if dtype.itemsize == 8:
        return w.pair(operand).view(dtype)
    return (w.integer(operand) >> _SHIFTS.get(operand.suffix, 0)).astype(dtype)


def read_real(w: Warp, operand: Operand, form: Format) -> Value:
    """One number; as a float32 if its format is narrower."""
    if form.bits >= 32 or operand.kind == "real":
        return w.real(operand, F64 if form == DOUBLE else F32)
    return with_sign(operand, widen(selected(w, operand), form))


def write_real(w: Warp, operand: Operand, value: Value, form: Format, direction: str = "nearest") -> None:
    if form.bits >= value.bits or (form == SINGLE and direction == "nearest"):
        w.write(operand, value.astype(F64 if form == DOUBLE else F32))
    else:
        w.write(operand, narrow(value, form, direction) << 13 * (form == TENSOR_FLOAT))
