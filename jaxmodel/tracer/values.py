"""Arguments as they are typed: `3`, `float32:3`, `x.npy`, `random:float32:1024x1024`, `{1,zeros:int32:8}`."""

import re
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.tracer.compile.signatures import split_list
from jaxmodel.tracer.tensor_maps import tensor_map
from jaxmodel.tracer.textures import texture

ARRAY_BYTES = 16 << 30

DTYPES = {
    **{name: np.dtype(name) for name in ("bool", "float16", "float32", "float64")},
    **{name: np.dtype(name) for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
# C's meanings, not NumPy's: `float` has 32 bits.
_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "unsigned": "uint32"}
_GENERATORS = ("zeros", "ones", "arange", "random")
_FORMS = "give a number, a .npy file, or KIND:TYPE:SHAPE with a kind of " + ", ".join(_GENERATORS)


def parse(text: str, random: np.random.Generator) -> Any:
    """A number, a NumPy scalar, an array, a texture, a tensor map, None for null, or a tuple for a struct."""
    text = text.strip()
    if text.startswith("{") and text.endswith("}"):
        return tuple(parse(item, random) for item in split_list(text))
    if text.lower().startswith("texture:"):
        return texture(parse(text.partition(":")[2], random))
    if found := re.fullmatch(r"map:(\d+(?:x\d+)*)(?::swizzle(\d+))?:(.*)", text, re.IGNORECASE):
        box = [int(length) for length in found[1].lower().split("x")]
        return tensor_map(parse(found[3], random), box, swizzle=int(found[2] or 0))
    if text.lower().endswith(".npy"):
        return _load(text)
    head, *rest = (part.strip() for part in text.lower().split(":"))
    try:
        if head in _GENERATORS and len(rest) >= 2:
            return _generate(head, _dtype(rest[0]), rest[1], [_number(bound) for bound in rest[2:]], random)
        if len(rest) == 1 and head not in _GENERATORS:
            return exactly(_number(rest[0]), _dtype(head))
        if not rest:
            return None if head in ("null", "nullptr") else _number(head)
        raise ValueError(_FORMS)
    except (ValueError, OverflowError) as error:
        raise InputError(f"argument {text!r}: {error}") from None


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype == DTYPES["bfloat16"]


def exactly(number: float, dtype: np.dtype, either_sign: bool = False) -> np.generic:
    """`number` as a `dtype`, which must be able to hold it."""
    if is_real(dtype):
        if float(ml_dtypes.finfo(dtype).max) < abs(number) < float("inf"):
            raise ValueError(f"{number} is too large for {dtype}")
        return dtype.type(float(number))
    if isinstance(number, float) and not number.is_integer():
        raise ValueError(f"{number} is not a whole number")
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    lowest = -(1 << bits - 1) if dtype.kind == "i" or either_sign else 0
    if not lowest <= number < 1 << bits - (dtype.kind == "i" and not either_sign):
        raise ValueError(f"{number} is outside the range of {dtype}")
    return np.uint64(int(number) % 2**64).astype(dtype)


def _dtype(name: str) -> np.dtype:
    if (dtype := DTYPES.get(_ALIASES.get(name, name))) is None:
        raise ValueError(f"{name!r} is not a type; choose from {', '.join(DTYPES)}")
    return dtype


def _number(text: str) -> float:
    if text in ("true", "false"):
        return text == "true"
    if whole := re.fullmatch(r"([-+]?(?:0x[\da-f]+|\d[\d_]*))u?l{0,2}", text):
        return int(whole[1], 16 if "x" in text else 10)
    try:
        return float(re.sub(r"(?<=[\d.])f$", "", text))
    except ValueError:
        raise ValueError(_FORMS) from None


def _load(path: str) -> np.ndarray:
    will_read(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            np.lib.format.read_magic(file)
        # Copy on write: the kernel's results never reach the user's file.
        return np.asarray(np.lib.format.open_memmap(Path(path).expanduser(), mode="c"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: is not a whole .npy file of numbers ({error}); write it with numpy.save") from None


def _generate(kind: str, dtype: np.dtype, size: str, bounds: list[float], random: np.random.Generator) -> np.ndarray:
    if not re.fullmatch(r"\d[\d_]*(\s*[x*]\s*\d[\d_]*)*", size):
        raise ValueError(f"{size!r} is not a shape, such as 4096 or 1024x1024")
    shape = [int(length) for length in re.split("[x*]", size)]
    if prod(shape) * dtype.itemsize > ARRAY_BYTES:
        raise ValueError(f"the array is over {ARRAY_BYTES >> 30} GiB, which is the limit")
    if len(bounds) > {"random": 2, "arange": 1}.get(kind, 0):
        raise ValueError("only `random` takes [:LOW]:HIGH, and `arange` a :STEP")
    if kind == "arange":
        return (np.arange(prod(shape)) * (bounds or [1])[0]).astype(dtype).reshape(shape)
    if kind != "random":
        return np.zeros(shape, dtype) if kind == "zeros" else np.ones(shape, dtype)
    # Integers default to valid indices into an array of the same length.
    most = 1 if is_real(dtype) else 2 if dtype.kind == "b" else min(prod(shape), int(np.iinfo(dtype).max) + 1)
    low, high = [0, *(bounds or [most])][-2:]
    if not low < high:
        raise ValueError(f"no number is at least {low} and below {high}")
    if not is_real(dtype):
        return random.integers(int(low), int(high), shape, dtype)
    values = random.random(shape, np.float64 if dtype.itemsize == 8 else np.float32)
    values *= high - low
    values += low
    return values.astype(dtype, copy=False)
