"""Numbers of every width, as registers hold them."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from jaxmodel.tracer.compile.sass import Operand
from jaxmodel.tracer.warps import Group

FORMATS: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
}
INTEGERS: dict[str, Any] = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}").type for letter, kind in ("Si", "Uu") for bits in (8, 16, 32, 64)
}
_SHIFTS = {"B1": 8, "B2": 16, "B3": 24, "H1": 16, "H1_H1": 16}


@cache
def _singles(dtype: Any) -> np.ndarray:
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype).astype(np.float32)


def widen(packed: np.ndarray, dtype: Any) -> np.ndarray:
    """Bytes that hold 8- or 16-bit floats, as float32. A table is several times quicker than NumPy's cast."""
    return _singles(dtype).take(packed.view(f"u{np.dtype(dtype).itemsize}"))


def signed(operand: Operand, value: np.ndarray) -> np.ndarray:
    value = np.abs(value) if operand.absolute else value
    return -value if operand.negated else value


def read_integer(g: Group, operand: Operand, dtype: Any) -> np.ndarray:
    if np.dtype(dtype).itemsize == 8:
        return g.pair(operand).view(dtype)
    return (g.integer(operand) >> _SHIFTS.get(operand.suffix, 0)).astype(dtype)


def read_real(g: Group, operand: Operand, dtype: Any) -> np.ndarray:
    """One number of `dtype`; as a float32 if that is narrower."""
    if np.dtype(dtype).itemsize >= 4:
        return g.real(operand, dtype)
    if operand.kind == "real":
        return g.real(operand)
    return signed(operand, widen((g.word(operand) >> _SHIFTS.get(operand.suffix, 0)).astype(np.uint16), dtype))


def write_real(g: Group, operand: Operand, value: np.ndarray) -> None:
    g.write(operand, value if value.itemsize >= 4 else value.view(np.uint16).astype(np.uint32))
