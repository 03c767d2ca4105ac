"""From the source of a Python function to native code.

It may use `if`, `while`, `for` over a `range`, `break`, `continue`, `return` and `raise`; arithmetic and comparisons;
`len`, `min`, `max`, `int`, `float` and `bit_count`; and other such functions, which are inlined. Integers have 64 bits
and wrap, a shift counts modulo 64, and a variable keeps the type that it first had. Global names are constants.
"""

import ast
import builtins
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any

from jaxmodel.native.arrays import OUT_OF_BOUNDS, View
from jaxmodel.native.body import body
from jaxmodel.native.flow import finish, when
from jaxmodel.native.storage import Variable
from jaxmodel.native.values import BOOL, F64, I32, I64, Value, constant, intrinsic, maximum, minimum, where

_OPERATORS: dict[type, Callable[..., Any]] = {
    getattr(ast, node): getattr(operator, name)
    for node, name in zip(
        "Add Sub Mult Div FloorDiv Mod LShift RShift BitAnd BitOr BitXor Eq NotEq Lt LtE Gt GtE USub Invert".split(),  # noqa: SIM905
        "add sub mul truediv floordiv mod lshift rshift and_ or_ xor eq ne lt le gt ge neg invert".split(),  # noqa: SIM905
        strict=True,
    )
}


class Faults:
    """The exceptions that a native function can end with. It returns the number of one, from 1."""

    def __init__(self, name: str) -> None:
        self.errors: list[Callable[[], Exception]] = [partial(IndexError, f"an index in {name} is out of bounds")]

    def leave_with(self, error: Callable[[], Exception]) -> None:
        self.errors.append(error)
        finish(constant(len(self.errors), I32))

    @contextmanager
    def caught(self) -> Iterator[None]:
        failed, after = body().name(), body().name()
        token = OUT_OF_BOUNDS.set(failed)
        yield
        OUT_OF_BOUNDS.reset(token)
        _jump(after, failed)
        body().end_block("ret i32 1", after)


def inlined(function: Callable[..., Any], arguments: Sequence[Any], faults: Faults) -> Any:
    tree, assigned = _parsed(function)
    frame = _Frame(function.__globals__, faults)
    for parameter, argument in zip(tree.args.args, arguments, strict=True):
        frame.names[parameter.arg] = Variable(_value(argument)) if parameter.arg in assigned else argument
    frame.run(tree.body)
    _jump(frame.end, frame.end)
    results = tuple(variable.value for variable in frame.results)
    return results if len(results) > 1 else results[0] if results else None


@cache
def _parsed(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """Its syntax tree, and the names that it assigns to."""
    tree = ast.parse(inspect.getsource(function)).body[0]
    return tree, {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


class _Frame:
    """One call of a function. A method is named after the kind of syntax that it translates."""

    def __init__(self, constants: dict[str, Any], faults: Faults) -> None:
        self.constants, self.faults = constants, faults
        self.names: dict[str, Any] = {}
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` lead
        self.results: list[Variable] = []
        self.end = body().name()

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.evaluate(statement)

    def evaluate(self, node: ast.AST) -> Any:
        result = getattr(self, type(node).__name__)(node)
        return result.read() if isinstance(result, View) else result.value if isinstance(result, Variable) else result

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item)
        elif isinstance(target, ast.Name) and isinstance(self.names.get(target.id), tuple):
            raise TypeError(f"{target.id} names an array or a record, so it can be assigned only once")
        elif isinstance(target, ast.Name) and target.id not in self.names:
            self.names[target.id] = value if isinstance(value, tuple) else Variable(_value(value))
        else:
            _put(getattr(self, type(target).__name__)(target), value)

    def Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AugAssign(self, node: ast.AugAssign) -> None:
        place = getattr(self, type(node.target).__name__)(node.target)
        old = place.read() if isinstance(place, View) else place.value
        _put(place, _operate(_OPERATORS[type(node.op)], old, self.evaluate(node.value)))

    def If(self, node: ast.If) -> None:
        test = self.evaluate(node.test)
        if not isinstance(test, Value):  # such as an argument that is None
            self.run(node.body if test else node.orelse)
            return
        yes, no, after = (body().name() for _ in range(3))
        _branch(test, yes, no)
        self.run(node.body)
        _jump(after, no)
        self.run(node.orelse)
        _jump(after, after)

    def While(self, node: ast.While) -> None:
        with self._loop(node) as (inside, after):
            _branch(self.evaluate(node.test), inside, after)

    def For(self, node: Any) -> None:
        assert self.evaluate(node.iter.func) is range
        *start, stop = (_value(self.evaluate(bound)) for bound in node.iter.args)
        (first,) = start or [constant(0, I64)]
        counter = Variable(first)
        with self._loop(node) as (inside, after):
            index = counter.value
            _branch(index < stop, inside, after)
            counter.value = index + 1
            self.assign(node.target, index)

    @contextmanager
    def _loop(self, node: ast.For | ast.While) -> Iterator[tuple[str, str]]:
        assert not node.orelse
        top, inside, after = (body().name() for _ in range(3))
        _jump(top, top)
        yield inside, after
        self.loops.append((top, after))
        self.run(node.body)
        self.loops.pop()
        _jump(top, after)

    def Continue(self, node: ast.Continue) -> None:
        _jump(self.loops[-1][0])

    def Break(self, node: ast.Break) -> None:
        _jump(self.loops[-1][1])

    def Return(self, node: ast.Return) -> None:
        result = self.evaluate(node.value) if node.value else ()
        values = result if isinstance(result, tuple) else (result,)
        self.results = self.results or [Variable(_value(value)) for value in values]
        for variable, value in zip(self.results, values, strict=True):
            _put(variable, value)
        _jump(self.end)

    def Raise(self, node: Any) -> None:
        self.faults.leave_with(partial(eval, compile(ast.Expression(node.exc), "<native>", "eval"), self.constants))

    def Constant(self, node: ast.Constant) -> Any:
        return node.value

    def Name(self, node: ast.Name) -> Any:
        return next(scope[node.id] for scope in (self.names, self.constants, vars(builtins)) if node.id in scope)

    def Tuple(self, node: ast.Tuple) -> tuple:
        return tuple(map(self.evaluate, node.elts))

    def Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if isinstance(owner, Value) and node.attr == "bit_count":
            return partial(intrinsic, "ctpop", owner)
        return owner.field(node.attr) if isinstance(owner, View) else getattr(owner, node.attr)

    def Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        if not isinstance(owner, View):
            return owner[index]
        return reduce(View.at, index if isinstance(index, tuple) else (index,), owner)

    def BinOp(self, node: ast.BinOp) -> Any:
        return _operate(_OPERATORS[type(node.op)], self.evaluate(node.left), self.evaluate(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return ~_truth(operand) if isinstance(operand, Value) else not operand
        return _operate(_OPERATORS[type(node.op)], operand)

    def Compare(self, node: ast.Compare) -> Value | bool:
        values = [self.evaluate(operand) for operand in (node.left, *node.comparators)]
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            return (values[0] is values[1]) == isinstance(node.ops[0], ast.Is)
        return reduce(operator.and_, map(_compare, node.ops, values, values[1:]))

    def BoolOp(self, node: ast.BoolOp) -> Variable:
        result = Variable(_truth(self.evaluate(node.values[0])))
        for operand in node.values[1:]:
            with when(result.value if isinstance(node.op, ast.And) else ~result.value):
                result.value = _truth(self.evaluate(operand))
        return result

    def IfExp(self, node: ast.IfExp) -> Variable:
        yes, no, after = (body().name() for _ in range(3))
        _branch(self.evaluate(node.test), yes, no)
        result = Variable(_value(self.evaluate(node.body)))
        _jump(after, no)
        _put(result, self.evaluate(node.orelse))
        _jump(after, after)
        return result

    def Call(self, node: ast.Call) -> Any:
        assert not node.keywords
        function, arguments = self.evaluate(node.func), [self.evaluate(argument) for argument in node.args]
        if function is len and isinstance(arguments[0], View):
            return arguments[0].shape[0]
        if function in (min, max):
            return reduce(partial(_operate, minimum if function is min else maximum), arguments)
        if function in (int, float):
            return _value(arguments[0]).astype(I64 if function is int else F64)
        if inspect.isfunction(function) and not hasattr(function, "is_primitive"):
            return inlined(function, arguments, self.faults)
        return function(*arguments)


def _jump(label: str, following: str = "") -> None:
    body().end_block(f"br label %{label}", following)


def _branch(test: Any, yes: str, no: str) -> None:
    """Go on at `yes`."""
    body().end_block(f"br {_truth(test)}, label %{yes}, label %{no}", yes)


def _value(number: Any) -> Value:
    if isinstance(number, Value):
        return number
    return constant(number, BOOL if isinstance(number, bool) else F64 if isinstance(number, float) else I64)


def _truth(number: Any) -> Value:
    value = _value(number)
    return value if value.dtype == BOOL else value != 0


def _put(place: View | Variable, number: Any) -> None:
    value = _value(number)
    if isinstance(place, View):
        place.write(value)
    elif (dtype := place.value.dtype) in (value.dtype, F64) or value.dtype == BOOL:
        place.value = value.astype(dtype)
    else:
        raise TypeError(f"a variable of {dtype} cannot take {value.dtype}")


def _compare(comparison: ast.cmpop, left: Any, right: Any) -> Value:
    if isinstance(comparison, ast.In | ast.NotIn):
        found = reduce(operator.or_, (_compare(ast.Eq(), left, item) for item in right))
        return found if isinstance(comparison, ast.In) else ~found
    return _truth(_operate(_OPERATORS[type(comparison)], left, right))


def _operate(operation: Callable[..., Any], *operands: Any) -> Any:
    if operation in _OPERATORS.values() and not any(isinstance(operand, Value) for operand in operands):
        return operation(*operands)
    values = [*map(_value, operands)]
    if operation in (operator.and_, operator.or_) and all(value.dtype == BOOL for value in values):
        return operation(*values)
    is_real = operation is operator.truediv or any(value.dtype == F64 for value in values)
    a, *others = (value.astype(F64 if is_real else I64) for value in values)
    if operation in (operator.lshift, operator.rshift):
        return (a._left if operation is operator.lshift else a._right)(others[0] & 63)
    if operation in (operator.floordiv, operator.mod):  # by a positive constant, so that it cannot trap
        divisor = operands[1]
        assert isinstance(divisor, int) and divisor > 0 and not is_real
        quotient = (
            where(a < 0, ~(~a // divisor), a // divisor) if divisor & divisor - 1 else a >> divisor.bit_length() - 1
        )
        return quotient if operation is operator.floordiv else a - quotient * divisor
    return operation(a, *others)
