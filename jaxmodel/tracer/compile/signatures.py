"""Which kernel a name means, and what its parameters are."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.names import name_parts
from jaxmodel.tracer.compile.assembler import Module
from jaxmodel.tracer.compile.cubin import Kernel

_SCALARS = {
    "bool": np.bool_,
    "char": np.int8,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned int": np.uint32,
    "long": np.int64,
    "unsigned long": np.uint64,
    "long long": np.int64,
    "unsigned long long": np.uint64,
    "__half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
_VECTOR = re.compile(
    r"(?:u(?=short|int|long))?(short|int|long|float|double|__half|__nv_bfloat16)(?:long)?[1-4](?:_\d+a)?"
)
_NUMBA_ARRAY = re.compile(r"Array<(.*), (\d+), ([CFA]), (?:mutable|readonly), (?:un)?aligned>")
_PTX_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+\d+\s+)?\.(\w+)\s*(\.ptr)?[^,]*")


class Parameter(NamedTuple):
    offset: int
    size: int
    text: str  # its type, for messages
    pointer: bool | None = None  # None where that is unknown
    dtype: np.dtype | None = None  # of the value, or of what a pointer points to


def choose(module: Module, kernels: Iterable[str], wanted: str | None) -> str:
    """The symbol of the one kernel that `wanted` names: mangled, or with as much of its C++ name as tells it apart."""
    names = [name for name in kernels if not name.startswith("_Z13jaxmodel_type")]
    if (exact := module.chosen or wanted) in names:
        return str(exact)
    matches = [name for name in names if wanted is None or _squeezed(wanted) in _spellings(name)]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise InputError(f"{module.source}: has no kernel; name a template with its arguments, as in 'scale<float>'")
    listed = sorted(map(readable, matches or names))
    choices = "; ".join(listed[:12]) + ("; ..." if len(listed) > 12 else "")
    fault = "has several kernels" if matches else "has no kernel"
    named = f" named {wanted!r}" if wanted else ""
    raise InputError(f"{module.source}: {fault}{named}; choose with --kernel from: {choices}")


def readable(name: str) -> str:
    return "".join(_parts(name))


def _parts(name: str) -> list[str]:
    return [re.sub(r"\[abi:.*?\]", "", part) for part in name_parts(name)]


def _squeezed(text: str) -> str:
    """Without spaces, and without the suffixes and casts that compilers put on numbers."""
    return re.sub(r"\s|(?<=\d)[uUlL]+\b|\([a-z ]+\)(?=-?\d)", "", text.removeprefix("void "))


def _spellings(name: str) -> set[str]:
    function, template, parameters = _parts(name)
    scopes = function.split("::")
    return {
        _squeezed("::".join(scopes[first:]) + tail)
        for first in range(len(scopes))
        for tail in ("", template, parameters, template + parameters)
    }


def split_list(text: str) -> list[str]:
    """What the commas separate between a pair of outer brackets."""
    items, depth = [""], 0
    for character in text[1:-1]:
        depth += (character in "<({") - (character in ">)}")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def numba_arrays(name: str) -> dict[int, tuple[np.dtype | None, int, str]]:
    """By parameter of a Numba kernel, from 1: an array's type, its dimensions, and its order (C, F, or A for any)."""
    found = map(_NUMBA_ARRAY.fullmatch, split_list(name_parts(name)[2]))
    return {
        number: (np.dtype(_SCALARS[match[1]]) if match[1] in _SCALARS else None, int(match[2]), match[3])
        for number, match in enumerate(found, 1)
        if match
    }


def parameters(module: Module, kernel: Kernel) -> list[Parameter]:
    """Sizes come from the cubin. Types come from the C++ signature, or else from the PTX, where either tells."""
    found = [Parameter(offset, size, f"{size} bytes") for offset, size in kernel.parameters]
    entry = re.search(rf"\.entry\s+{re.escape(kernel.name)}\s*\(([^)]*)\)", module.ptx)
    declared = _PTX_PARAMETER.findall(entry[1]) if entry else []
    if len(declared) == len(found):
        found = [_from_ptx(parameter, *declaration) for parameter, declaration in zip(found, declared, strict=True)]
    types = split_list(module.signature or name_parts(kernel.name)[2])
    if len(types) == len(found):
        found = list(map(_from_cpp, found, types))
    return found


def _from_ptx(parameter: Parameter, kind: str, pointer: str) -> Parameter:
    if pointer:
        return parameter._replace(text="a pointer", pointer=True)
    if not re.fullmatch(r"[usf](8|16|32|64)", kind) or int(kind[1:]) != 8 * parameter.size:
        return parameter
    dtype = np.dtype(f"{kind[0].replace('s', 'i')}{parameter.size}")
    return parameter._replace(text=f".{kind}", pointer=None if kind == "u64" else False, dtype=dtype)


def _from_cpp(parameter: Parameter, text: str) -> Parameter:
    bare = re.sub(r"\s*\b(const|volatile|restrict|__restrict)\b", "", text).strip()
    if bare.endswith("*"):
        vector = _VECTOR.fullmatch(element := bare[:-1].strip())
        kind = None if element == "char" else _SCALARS.get(vector[1] if vector else element)
        return parameter._replace(text=text, pointer=True, dtype=None if kind is None else np.dtype(kind))
    if bare in _SCALARS:
        return parameter._replace(text=text, pointer=False, dtype=np.dtype(_SCALARS[bare]))
    return parameter._replace(text=text)
