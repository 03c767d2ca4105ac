"""Conditions, loops and calls in the native code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, NamedTuple

import xxhash

from jaxmodel.native.body import body, new_body
from jaxmodel.native.storage import Struct, Variable, pointer
from jaxmodel.native.values import U64, Value, as_value, call, computed, intrinsic

PAGE_BYTES = 4096


@contextmanager
def when(condition: Value) -> Iterator[None]:
    inside, after = body().name(), body().name()
    body().end_block(f"br {condition}, label %{inside}, label %{after}", inside)
    yield
    body().end_block(f"br label %{after}", after)


@contextmanager
def loop() -> Iterator[Callable[[Value], None]]:
    """Repeats for ever. Yields a function that leaves the loop if its argument is true."""
    start, after = body().name(), body().name()

    def leave_if(condition: Value) -> None:
        rest = body().name()
        body().end_block(f"br {condition}, label %{after}, label %{rest}", rest)

    body().end_block(f"br label %{start}", start)
    yield leave_if
    body().end_block(f"br label %{start}", after)


def each(stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
    """A native `range`: Python passes through the loop's body once."""
    counter = Variable(as_value(start, U64).astype(U64))
    with loop() as leave_if:
        index = counter.value
        leave_if(index >= as_value(stop, U64).astype(U64))
        yield index
        counter.value = index + 1


def each_bit(mask: Value) -> Iterator[Value]:
    """The places of the bits that are set, from the lowest."""
    rest = Variable(mask)
    with loop() as leave_if:
        bits = rest.value
        leave_if(bits == 0)
        yield intrinsic("cttz", bits)
        rest.value = bits & bits - 1


def finish(result: Value | None = None) -> None:
    """Return from the native function."""
    body().result = result
    body().end_block("ret void" if result is None else f"ret {result}")


def hand_over(address: Value, arguments: Sequence[Value], like: Value, for_good: bool = True) -> Value:
    """Call the function at `address`. `for_good` makes it a jump, to a function with this one's signature."""
    text = f"call {like.type} {pointer(address).removeprefix('ptr ')}({', '.join(map(str, arguments))})"
    result = computed("musttail " * for_good + text, like.dtype, like.lanes)
    if for_good:
        finish(result)
    return result


class Function(NamedTuple):
    """An LLVM module with one function, whose symbol is a hash of its text: equal functions are compiled once."""

    symbol: str
    text: str
    result: Value | None
    callees: tuple["Function", ...]


def define(write: Callable[..., Value | None], parameters: Sequence[tuple[Any, int]]) -> Function:
    """Run `write` on stand-ins for parameters, each a dtype and its lanes. A structured dtype gives a Struct."""
    with new_body() as made:
        values = [Value(f"%p{n}", U64 if dtype.names else dtype, lanes) for n, (dtype, lanes) in enumerate(parameters)]
        result = write(*(Struct(v, t) if t.names else v for v, (t, _) in zip(values, parameters, strict=True)))
        if result is not None or made.result is None:
            finish(result)
    kind, listed = "void" if made.result is None else made.result.type, ", ".join(map(str, values))
    lines = "\n".join([*made.stack, *made.lines, "unreachable", "}", *made.declarations])
    digest = xxhash.xxh3_128_intdigest(f"{kind} {listed} {lines}".encode())
    # Each function is loaded at the start of a page. Unshifted, all would compete for the same few sets of the cache.
    shift = f"prefix [{digest % PAGE_BYTES // 64 * 64 + 64} x i8] zeroinitializer"
    symbol = f"f{digest:032x}"
    text = f"define {kind} @{symbol}({listed}) nounwind {shift} {{\n{lines}"
    return Function(symbol, text, made.result, tuple(filter(None, made.declarations.values())))


def routine(write: Callable[..., Value | None]) -> Callable[..., Any]:
    """Make `write` a native function that its callers share, one for each choice of its keyword arguments."""

    @cache
    def variant(parameters: tuple[tuple[Any, int], ...], **choices: Any) -> Function:
        return define(lambda *arguments: write(*arguments, **choices), parameters)

    @wraps(write)
    def caller(*arguments: Value | Struct, **choices: Any) -> Any:
        function = variant(tuple((x.dtype, x.lanes if isinstance(x, Value) else 1) for x in arguments), **choices)
        values = [x if isinstance(x, Value) else x.address for x in arguments]
        return call(function.symbol, values, function.result, function)

    return caller
