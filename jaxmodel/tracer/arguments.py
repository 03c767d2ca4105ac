"""Checks arguments against a kernel's parameters, and lays them out as the driver would."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from jaxmodel.errors import InputError
from jaxmodel.names import name_parts
from jaxmodel.tracer import values
from jaxmodel.tracer.compile.signatures import Parameter, numba_arrays, readable, split_list
from jaxmodel.tracer.machine.tensor_maps import MAP_ALIGNMENT
from jaxmodel.tracer.memory import GlobalMemory, extent
from jaxmodel.tracer.tensor_maps import TensorMapArgument
from jaxmodel.tracer.textures import TextureArgument


def resolve(argument: Any, random: np.random.Generator) -> Any:
    """Strings and paths become what they describe, lists become tuples, and PyTorch's tensors arrays."""
    if isinstance(argument, str | os.PathLike):
        return values.parse(os.fspath(argument), random)
    if isinstance(argument, tuple | list):
        return tuple(resolve(field, random) for field in argument)
    if _is_torch(argument):
        return _from_torch(argument.detach().cpu())
    if type(argument).__name__ == "TensorDescriptor":  # Triton's
        base = resolve(argument.base, random)
        array = as_strided(base, argument.shape, np.multiply(argument.strides, base.itemsize).tolist())
        array = base if (array.shape, array.strides) == (base.shape, base.strides) else array
        return TensorMapArgument(array, tuple(argument.block_shape), 0, argument.padding == "nan")
    return argument


def _from_torch(tensor: Any) -> np.ndarray:
    """The same memory. NumPy knows bfloat16 and the 8-bit floats only from `ml_dtypes`."""
    import torch

    name = str(tensor.dtype).removeprefix("torch.")
    if not hasattr(ml_dtypes, name):
        return np.asarray(tensor.numpy())
    return np.asarray(tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()).view(getattr(ml_dtypes, name))


def as_torch(array: np.ndarray) -> Any:
    """The tensor that an array was made from, or None."""
    origin: Any = array
    while not _is_torch(origin):
        if (origin := getattr(origin, "base", None)) is None:
            return None
    import torch

    bits = array.view(f"i{array.itemsize}") if hasattr(ml_dtypes, array.dtype.name) else array
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


def _is_torch(value: Any) -> bool:
    """Also a subclass from elsewhere. PyTorch is slow to import, and none of its tensors exists until it has been."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def pack(name: str, parameters: list[Parameter], arguments: Sequence[Any], memory: GlobalMemory) -> dict[int, bytes]:
    """The bytes at each parameter's offset. Arrays are placed in `memory`."""
    described, kernel = numba_arrays(name), readable(name)
    numbered = []
    try:
        for number, argument in enumerate(arguments, 1):
            fields = _numba_fields(argument, *described[number]) if number in described else [argument]
            numbered += [(number, field) for field in fields]
    except ValueError as error:
        raise InputError(f"argument {number} of {kernel}: {error}") from None
    if len(numbered) != len(parameters):
        kinds = split_list(name_parts(name)[2]) if described else [parameter.text for parameter in parameters]
        wanted = f"{len(kinds)} arguments ({', '.join(kinds)})"
        raise InputError(f"{kernel.partition('(')[0]} takes {wanted}, but got {len(arguments)}")
    memory.place([(f"argument {number}", array) for number, value in numbered for array in arrays_of(value)])
    packed = {}
    for parameter, (number, value) in zip(parameters, numbered, strict=True):
        try:
            packed[parameter.offset] = _encode(value, parameter, memory)
        except ValueError as error:
            raise InputError(f"argument {number} of {kernel.partition('(')[0]}, {parameter.text}: {error}") from None
    return packed


def _numba_fields(array: Any, dtype: np.dtype | None, dimensions: int, order: str) -> list[Any]:
    """Numba passes an array as its owner, its parent, and then its own description."""
    shaped = isinstance(array, np.ndarray) and array.ndim == dimensions
    if not shaped or not {"C": array.flags.c_contiguous, "F": array.flags.f_contiguous}.get(order, True):
        raise ValueError(f"it takes an array of {dimensions} dimensions" + f", in {order} order" * (order != "A"))
    if dtype is not None:
        _check_elements(array.dtype, dtype)
    return [None, None, array.size, array.itemsize, array, *array.shape, *array.strides]


def arrays_of(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, TensorMapArgument):
        yield extent(value.array)
    elif isinstance(value, TextureArgument):
        yield value.array
    elif isinstance(value, tuple):
        for field in value:
            yield from arrays_of(field)


def _encode(value: Any, parameter: Parameter, memory: GlobalMemory) -> bytes:
    if isinstance(value, TensorMapArgument):
        if parameter.size == 8 and parameter.pointer is not False:
            value = np.uint64(memory.allocate("a tensor map", np.frombuffer(value.encoded(memory), np.uint8)))
    elif isinstance(value, np.ndarray) or value is None:
        if parameter.pointer is False or parameter.size != 8:
            raise ValueError("it takes a value, not an array")
        if value is not None and parameter.pointer and parameter.dtype is not None:
            _check_elements(value.dtype, parameter.dtype)
    elif parameter.pointer:
        if not isinstance(value, int) or value != 0:
            raise ValueError("it takes an array, such as zeros:float32:1024, or 0 for a null pointer")
        value = None
    elif isinstance(value, int | float | np.number | np.bool_) and not np.iscomplexobj(value):
        value = _scalar(value, parameter)
    elif isinstance(value, tuple) and parameter.dtype is not None:
        raise ValueError("it takes a number, not a struct")
    encoded, _ = _layout(value, memory)
    if len(encoded) != parameter.size:
        raise ValueError(f"it has {parameter.size} bytes, and this has {len(encoded)}; give each field's type")
    return encoded


def _check_elements(given: np.dtype, expected: np.dtype) -> None:
    if given.kind == "c":
        given = np.finfo(given).dtype
    same = (
        given == expected if values.is_real(expected) else given.kind in "iub" and given.itemsize == expected.itemsize
    )
    if not same and given.names is None:
        raise ValueError(f"it takes an array of {expected}, not of {given}")


def _scalar(value: Any, parameter: Parameter) -> np.generic:
    number = value.item() if isinstance(value, np.generic) else value
    if parameter.dtype is not None:
        # PTX calls every integer unsigned.
        return values.exactly(number, parameter.dtype, either_sign=parameter.text.startswith("."))
    if isinstance(value, np.generic):
        return value
    if parameter.size not in ((2, 4, 8) if isinstance(value, float) else (1, 2, 4, 8)):
        raise ValueError("it takes a struct, written {FIELD,FIELD,...} or as a tuple")
    kind = "f" if isinstance(value, float) else "i"
    return values.exactly(number, np.dtype(f"{kind}{parameter.size}"), either_sign=True)


def _layout(value: Any, memory: GlobalMemory) -> tuple[bytes, int]:
    """A value's bytes and alignment, by C's rules. In a struct, a plain number is an `int` or a `float`."""
    if isinstance(value, np.ndarray) or value is None:
        value = np.uint64(0 if value is None else memory.address(value))
    elif not isinstance(value, np.generic) and isinstance(value, int | float):
        value = values.exactly(value, np.dtype({bool: "?", float: "f4"}.get(type(value), "i4")))
    if isinstance(value, np.generic) and not value.dtype.hasobject:
        return value.tobytes(), value.dtype.alignment
    if isinstance(value, TensorMapArgument):
        return value.encoded(memory), MAP_ALIGNMENT
    if isinstance(value, bytes):
        return value, 1
    if not isinstance(value, tuple):
        raise ValueError(f"a {type(value).__name__} cannot be passed; give a number or a NumPy array")
    encoded, widest = b"", 1
    for field in value:
        content, alignment = _layout(field, memory)
        encoded += bytes(-len(encoded) % alignment) + content
        widest = max(widest, alignment)
    return encoded + bytes(-len(encoded) % widest) or b"\0", widest
