"""IEEE arithmetic that NumPy lacks: fused multiply-adds, and rounding in a chosen direction.

A result is first found as a float64 and the sign of what that leaves out, by error-free transformations (Dekker,
1971). Rounding to odd then keeps a second rounding from going wrong (Boldo and Melquiond, 2008).
"""

from typing import Any

import numpy as np

from jaxmodel.tracer.compile.sass import Instruction

MODES = {"RM": "down", "RP": "up", "RZ": "zero"}


def mode(i: Instruction) -> str:
    return i.pick(MODES, "nearest")


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and exactly what it leaves out."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _to_odd(value: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Of the two float64 around `value + rest`, the one whose last bit is set; `value` where that is exact."""
    inexact = np.abs(rest) > 0
    return ((value.view(np.int64) - (inexact & (np.signbit(rest) != np.signbit(value)))) | inexact).view(np.float64)


def _direct(nearest: np.ndarray, rest: np.ndarray, direction: str) -> np.ndarray:
    """Step from the nearest number where the true one, `nearest + rest`, lies on the wrong side of it."""
    if direction == "nearest":
        return nearest
    above, below = rest > 0, rest < 0
    wrong = above if direction == "up" else below if direction == "down" else np.where(nearest > 0, below, above)
    target = np.array({"up": np.inf, "down": -np.inf, "zero": 0}[direction], nearest.dtype)
    return np.where(wrong, np.nextafter(nearest, target), nearest)


def narrow(value: np.ndarray, dtype: Any, direction: str, rest: np.ndarray | None = None) -> np.ndarray:
    """Round `value + rest`, a float64 and a remainder below its last bit, to `dtype`."""
    if dtype == np.float64:
        return value if rest is None else _direct(value, rest, direction)
    value = value if rest is None else _to_odd(value, rest)
    nearest = value.astype(dtype)
    return nearest if direction == "nearest" else _direct(nearest, value - nearest.astype(np.float64), direction)


def fused_single(a: np.ndarray, b: np.ndarray, c: np.ndarray, direction: str) -> np.ndarray:
    """a * b + c in float32, rounded once. The product is exact in float64."""
    product = np.multiply(a, b, dtype=np.float64)
    if direction == "nearest":
        total = product + c
        # Rounding twice can differ from rounding once only halfway between two float32.
        if not (total.view(np.uint64).astype(np.uint32) << 3 == 1 << 31).any():
            return total.astype(np.float32)
    total, rest = two_sum(product, c.astype(np.float64))
    return narrow(total, np.float32, direction, rest)


def fused_double(a: np.ndarray, b: np.ndarray, c: np.ndarray, direction: str) -> np.ndarray:
    """a * b + c in float64, rounded once; twice where the result is subnormal."""
    result, product = _fused_moderate(a, b, c, direction)
    if np.isfinite(result).all() and not ((np.abs(product) < 2.0**-900) & (a != 0) & (b != 0)).any():
        return result
    # Near overflow or underflow, work on the significands. A term far below the other counts only by its sign.
    (x, x_power), (y, y_power), (z, z_power) = np.frexp(a), np.frexp(b), np.frexp(c)
    power = np.where(x * y == 0, z_power, x_power + y_power)
    z_power = np.where(z == 0, power, z_power)
    scale = np.maximum(power, z_power)
    x, z = np.ldexp(x, np.maximum(power - scale, -200)), np.ldexp(z, np.maximum(z_power - scale, -200))
    scaled, _ = _fused_moderate(x, y, z, direction)
    result = np.ldexp(scaled, scale)
    result = _direct(result, scaled - np.ldexp(result, -scale), direction)
    return np.where(np.isfinite(x * y + z), result, x * y + z)


def _fused_moderate(a: np.ndarray, b: np.ndarray, c: np.ndarray, direction: str) -> tuple[np.ndarray, np.ndarray]:
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_rest = two_sum(c, product)
    tail = _to_odd(*two_sum(total_rest, product_rest))
    result = np.where(tail == 0, total, total + tail)  # keeps the sign of a zero
    return result if direction == "nearest" else _direct(result, two_sum(total, tail)[1], direction), product
