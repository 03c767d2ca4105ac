"""The special-function unit's functions, in float64: close enough that their float32 is almost always the nearest."""

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, pi, sqrt

from jaxmodel.native.values import F64, I32, I64, U64, Value, clip, constant, intrinsic, where


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1], F64)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _exp2(x: Value) -> Value:
    """2^x = 2^n e^((x - n) ln 2), for the nearest integer n."""
    x, shifter = clip(x, -200, 200), 1.5 * 2**52
    shifted = x + shifter  # which has n in its low bits
    power = (shifted.view(U64) + 1023 << 52).view(F64)
    return power * _polynomial(x - (shifted - shifter), [log(2) ** k / factorial(k) for k in range(11)])


def _log2(x: Value) -> Value:
    """log2(2^n m) = n + 2 artanh((m - 1) / (m + 1)) / ln 2, for m within a factor of sqrt(2) of 1."""
    exponent = ((x * sqrt(2)).view(I64) >> 52) - 1023
    significand = (x.view(I64) - (exponent << 52)).view(F64)
    ratio = (significand - 1) / (significand + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / log(2) / (2 * k + 1) for k in range(7)])
    special = where(x == 0, -inf, where(x > 0, x, nan))
    return where((x > 0) & (x < inf), exponent.astype(I32).astype(F64) + series, special)


def _quarter_sine(turns: Value) -> Value:
    """sin(2 pi t) for |t| <= 1/4."""
    coefficients = [(-1) ** k * (2 * pi) ** (2 * k + 1) / factorial(2 * k + 1) for k in range(8)]
    return turns * _polynomial(turns * turns, coefficients)


def _sine(turns: Value) -> Value:
    rest = turns - intrinsic("rint", turns)
    return _quarter_sine(where(abs(rest) > 0.25, intrinsic("copysign", 0.5, rest) - rest, rest))


def _cosine(turns: Value) -> Value:
    return _quarter_sine(0.25 - abs(turns - intrinsic("rint", turns)))


def _tanh(x: Value) -> Value:
    power = _exp2(x * (2 / log(2)))
    return where(abs(x) < 2**-10, x * (1 - x * x / 3), (power - 1) / (power + 1))


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "RCP": lambda x: 1 / x,
    "RSQ": lambda x: 1 / intrinsic("sqrt", x),
    "SQRT": lambda x: intrinsic("sqrt", x),
    "EX2": _exp2,
    "LG2": _log2,
    "TANH": _tanh,
    "SIN": _sine,
    "COS": _cosine,
}
