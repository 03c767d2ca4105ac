"""A computation as operations on single numbers. What is constant is folded, and what repeats is computed once."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.native.values import BOOL, F32, Value, call, clip, interleave, intrinsic, isnan, maximum, minimum, where


class Node(NamedTuple):
    """One number. Besides those of OPERATIONS, its operation can be:

    - "constant": `detail` is its bytes.
    - "input": `detail` is an argument's number, and a place in it.
    - "convert": its operand, in another type.
    - "look up": the item of a table (operand 0) at an index (operand 1) plus `detail`, which is known to lie within it.

    A table is a whole "argument", with `detail` its number, or a "table" of its operands.
    """

    operation: str
    dtype: np.dtype
    operands: tuple[int, ...] = ()
    detail: Any = None


class Operation(NamedTuple):
    fold: Callable[..., Any]  # on NumPy's numbers
    emit: Callable[..., Value]  # in native code


def _either(function: Callable[..., Any]) -> Operation:
    return Operation(function, function)


def _keeping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: where(isnan(b), b, choose(a, b)) if a.dtype.kind == "f" else choose(a, b)


def _of_libm(name: str, *operands: Value) -> Value:
    """The C library's function, lane by lane."""
    symbol, lanes = name + "f" * (operands[0].dtype == F32), max(operand.lanes for operand in operands)
    each = ([operand[lane] for operand in operands] for lane in range(lanes))
    return interleave([call(symbol, numbers, numbers[0]) for numbers in each])


_OF_LIBM = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sin", "cos", "tanh")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
OPERATIONS = {
    **{name: _either(getattr(operator, name)) for name in ("add", "sub", "mul", "neg", "abs", "xor", *COMPARISONS)},
    **{name: Operation(getattr(np, name), partial(intrinsic, name)) for name in ("sqrt", "floor", "ceil", "rint")},
    **{name: Operation(getattr(np, name), partial(_of_libm, name)) for name in _OF_LIBM},
    "erf": Operation(math.erf, partial(_of_libm, "erf")),
    "div": _either(operator.truediv),
    "and": _either(operator.and_),
    "or": _either(operator.or_),
    "not": _either(operator.invert),
    "max": Operation(np.maximum, _keeping_nan(maximum)),
    "min": Operation(np.minimum, _keeping_nan(minimum)),
    "clip": Operation(np.clip, clip),
    "where": Operation(np.where, where),
}
# The operand that leaves the other as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "and": True, "or": False}
_COMMUTATIVE = ("add", "mul", "and", "or", "max", "min")


class Graph:
    """Nodes, each known by its place in `nodes`, where it follows its operands."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: dict[int, Any] = {}  # of the constants
        self._places: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        place = self._places.setdefault(node, len(self.nodes))
        if place == len(self.nodes):
            self.nodes.append(node)
        return place

    def constant(self, number: Any, dtype: np.dtype) -> int:
        value = dtype.type(number)
        place = self.add(Node("constant", dtype, (), value.tobytes()))
        self.values[place] = value
        return place

    def like(self, node: int, number: float) -> int:
        return self.constant(number, self.nodes[node].dtype)

    def convert(self, node: int, dtype: np.dtype) -> int:
        if self.nodes[node].dtype == dtype:
            return node
        if dtype == BOOL:
            return self.apply("ne", node, self.like(node, 0))
        if node in self.values:
            return self.constant(self.values[node].astype(dtype), dtype)
        return self.add(Node("convert", dtype, (node,)))

    def apply(self, operation: str, *operands: int) -> int:
        """A product with a constant 0 is 0, even of what is not finite: most of the model's products are such."""
        values, last = self.values, operands[-1]
        dtype = BOOL if operation in COMPARISONS else self.nodes[last].dtype
        if operation == "where" and (operands[0] in values or operands[1] == last):
            return operands[1] if values.get(operands[0]) else last
        if all(map(values.__contains__, operands)):
            return self.constant(OPERATIONS[operation].fold(*map(values.get, operands)), dtype)
        if operation in _COMMUTATIVE and (operands[0] in values or (last not in values and last < operands[0])):
            operands, last = operands[::-1], operands[0]
        if last in values and operation in _NEUTRAL:
            if values[last] == _NEUTRAL[operation]:
                return operands[0]
            if values[last] == 0 and operation in ("mul", "and"):
                return last
        if operation == "div" and operands[0] in values and values[operands[0]] == 0:
            return operands[0]
        return self.add(Node(operation, dtype, operands))


def needed(nodes: Mapping[int, Node] | list[Node], results: Iterable[int]) -> dict[int, Node]:
    """The nodes that these results depend on, depth first: each is made just before its first use, while it can
    still stay in a register."""
    found: dict[int, Node] = {}
    path = [(-1, iter(results))]
    while path:
        for operand in path[-1][1]:
            if operand not in found:
                path.append((operand, iter(nodes[operand].operands)))
                break
        else:
            if (place := path.pop()[0]) >= 0:
                found[place] = nodes[place]
    return found


class Unrolled(NamedTuple):
    """A function from arrays to arrays."""

    nodes: dict[int, Node]  # each after its operands
    results: list[list[int]]  # the nodes of each, in C order

    def only(self, chosen: Iterable[int]) -> "Unrolled":
        results = [self.results[number] for number in chosen]
        return Unrolled(needed(self.nodes, (node for result in results for node in result)), results)
