"""Arithmetic and conditions on a variant's parameters. They are parsed, and never run as Python."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from jaxmodel.errors import InputError

MOST_CHARACTERS = 1000
_EXACT = 2**53  # whole numbers are held as doubles, so that no power or shift can run away


def _on_bits(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*(np.asarray(value).astype(np.int64) for value in values)).astype(float)


def _of_many(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, *others: reduce(function, others, first)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.LShift: lambda value, bits: value * np.exp2(bits),
    ast.RShift: lambda value, bits: np.floor(value / np.exp2(bits)),
    ast.BitAnd: _on_bits(np.bitwise_and),
    ast.BitOr: _on_bits(np.bitwise_or),
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: _of_many(np.logical_and),
    ast.Or: _of_many(np.logical_or),
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": _of_many(np.minimum),
    "max": _of_many(np.maximum),
    "abs": lambda value: np.abs(value),
    "ceil": lambda value: np.ceil(value),
    "floor": lambda value: np.floor(value),
    "cdiv": lambda value, divisor: np.ceil(value / divisor),
}
_FROM_C = {"&&": " and ", "||": " or ", "!": " not "}


class Expression:
    """One expression, or several between commas. A parameter's value is a number, a text, or an array of either."""

    def __init__(self, text: str, parameters: Collection[str], role: str) -> None:
        self.text, self.role = text, role
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"{role} is over {MOST_CHARACTERS} characters, which is the limit")
        try:
            body = ast.parse(re.sub(r"&&|\|\||!(?!=)", lambda sign: _FROM_C[sign[0]], text).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal("is no expression; write one such as 4096/TILE or TILE*BLOCK <= 1024") from None
        self._parts = body.elts if isinstance(body, ast.Tuple) and body.elts else [body]
        self.names = _names(body)
        if unknown := sorted(self.names - set(parameters)):
            raise self._refusal(f"names {unknown[0]}, which is no parameter; they are {', '.join(parameters)}")

    def holds(self, values: Mapping[str, Any]) -> np.ndarray:
        """Whether every part is true. Division is exact."""
        return np.asarray(reduce(np.logical_and, (self._evaluated(part, values, False) for part in self._parts), True))

    def numbers(self, values: Mapping[str, Any]) -> list[Any]:
        """Each part. Among whole numbers a quotient is rounded up, as a count of blocks must be."""
        is_whole = not any(isinstance(values[name], float) for name in self.names) and "." not in self.text
        results = [np.asarray(self._evaluated(part, values, is_whole)) for part in self._parts]
        if not all(result.dtype.kind in "bf" and abs(float(result)) < _EXACT for result in results):
            raise self._refusal("is no finite number")
        return [int(np.ceil(np.round(float(result), 9))) if is_whole else float(result) for result in results]

    def _evaluated(self, part: ast.expr, values: Mapping[str, Any], is_whole: bool) -> Any:
        def of(node: ast.expr, in_a_sum: bool = False) -> Any:
            match node:
                case ast.Constant(value=int() | float() | str() as value) | ast.Name(id=value):
                    value = values[node.id] if isinstance(node, ast.Name) else value
                    return np.asarray(value, float if np.asarray(value).dtype.kind in "biuf" else str)
                case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                    is_sum = isinstance(operator, ast.Add | ast.Sub)
                    if is_whole and isinstance(operator, ast.Div) and (in_a_sum or _rounds_itself(left, right)):
                        operator = ast.FloorDiv()
                    return apply(_OPERATORS[type(operator)], of(left, is_sum), of(right, is_sum))
                case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                    return apply(_OPERATORS[type(sign)], of(operand))
                case ast.BoolOp(joint, operands):
                    return apply(_OPERATORS[type(joint)], *map(of, operands))
                case ast.Compare(left, tests, rights) if all(type(test) in _OPERATORS for test in tests):
                    sides = [of(side) for side in (left, *rights)]
                    results = (_OPERATORS[type(test)](*sides[at : at + 2]) for at, test in enumerate(tests))
                    return apply(_OPERATORS[ast.And], *results)
                case ast.IfExp(test, chosen, other):
                    return np.where(of(test), of(chosen), of(other))
                case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                    return apply(_FUNCTIONS[name], *map(of, arguments))
            raise self._refusal(f"may hold only arithmetic, comparisons, and, or, not, and {', '.join(_FUNCTIONS)}")

        def apply(function: Callable[..., Any], *operands: Any) -> Any:
            return np.asarray(function(*operands), float)

        try:
            with np.errstate(all="ignore"):
                return of(part)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            if isinstance(error, InputError):
                raise
            raise self._refusal("does arithmetic on a text, or gives a function the wrong arguments") from None

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.role} {self.text!r} {cause}")


def _names(tree: ast.AST) -> set[str]:
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}


def _rounds_itself(numerator: ast.expr, divisor: ast.expr) -> bool:
    """Whether this is C's way to round up, `(n + d - 1) / d`, which counts on the quotient being rounded down."""
    if not isinstance(numerator, ast.BinOp) or not isinstance(numerator.op, ast.Add | ast.Sub):
        return False
    if isinstance(divisor, ast.Constant) and isinstance(divisor.value, int):
        constants = {node.value for node in ast.walk(numerator) if isinstance(node, ast.Constant)}
        return divisor.value - 1 in constants or {divisor.value, 1} <= constants
    return _names(divisor) <= _names(numerator) and isinstance(_first_sum(numerator).op, ast.Add)


def _first_sum(node: ast.BinOp) -> ast.BinOp:
    """`n + d` of `n + d - 1`."""
    inner = node.left
    is_sum = isinstance(node.op, ast.Sub) and isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Add | ast.Sub)
    return _first_sum(inner) if is_sum and isinstance(inner, ast.BinOp) else node
