"""Telling the package's own code, which its source files decide, from a user's, which anything may change."""

import dataclasses
import os
from enum import Enum
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

from jax.tree_util import PyTreeDef

_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLAIN = (type(None), bool, int, float, str, bytes)


class _OutsideError(Exception):
    pass


def describe(value: Any) -> str | None:
    """Text that, with the package's source, decides all that `value` does; None if any part comes from outside."""
    try:
        return _describe(value)
    except (_OutsideError, RecursionError, ValueError):  # a closure may hold itself, or an empty cell
        return None


def _describe(value: Any) -> str:
    kind = type(value)
    if kind in _PLAIN:
        return repr(value)
    if kind is PyTreeDef:
        return _describe_tree(value)
    if kind is FunctionType and value.__code__.co_filename.startswith(_FOLDER):
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        where = code.co_filename.removeprefix(_FOLDER), code.co_qualname, code.co_firstlineno, code.co_linetable
        return f"{where}{_describe((cells, value.__defaults__, value.__kwdefaults__))}"
    if kind is partial:
        return f"partial{_describe((value.func, value.args, value.keywords))}"
    if isinstance(value, type):
        return _describe_class(value)
    if isinstance(value, Enum):
        parts = [value.name]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif kind is dict:
        parts = list(value.items())
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        raise _OutsideError
    return f"{_describe_class(kind)}({','.join(map(_describe, parts))})"


def _describe_class(kind: type) -> str:
    if kind.__module__.partition(".")[0] not in ("builtins", "jaxmodel"):
        raise _OutsideError
    return f"{kind.__module__}.{kind.__qualname__}"


@lru_cache(maxsize=256)
def _describe_tree(tree: PyTreeDef) -> str:
    """The nodes of a pytree can carry functions too."""
    return _describe((tree.node_data(), tree.children()))
