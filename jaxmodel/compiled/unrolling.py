"""From a jaxpr to operations on single numbers. An array becomes a NumPy array of the places of its nodes, so an
operation that only moves data leaves nothing to run."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.lax import RoundingMethod

from jaxmodel.compiled import indexing
from jaxmodel.compiled.conventions import is_concrete, uncollected
from jaxmodel.compiled.indexing import CannotUnrollError
from jaxmodel.compiled.scalars import OPERATIONS, Graph, Node, Unrolled, needed
from jaxmodel.native.values import BOOL, F32, F64, I32, I64

MOST_NODES = 200_000  # ten times the model's; beyond it, arrays are large enough for XLA
_TYPES = (BOOL, I32, I64, F32, F64)


@uncollected()
def unroll(jaxpr: ClosedJaxpr) -> Unrolled | None:
    """None if it holds what has no rule here, such as a sort, a loop or a callback."""
    graph = Graph()
    try:
        if jaxpr.effects or not is_concrete(jaxpr.consts):
            raise CannotUnrollError
        arguments = [_argument(graph, number, aval) for number, aval in enumerate(jaxpr.in_avals)]
        with np.errstate(all="ignore"):
            results = [result.ravel().tolist() for result in _run(graph, jaxpr, *arguments)]
    except CannotUnrollError:
        return None
    return Unrolled(needed(graph.nodes, chain(*results)), results)


def _checked(aval: Any) -> np.dtype:
    if getattr(aval, "dtype", "") not in _TYPES or aval.size > MOST_NODES:
        raise CannotUnrollError
    return aval.dtype


def _argument(graph: Graph, number: int, aval: Any) -> np.ndarray:
    dtype, first = _checked(aval), len(graph.nodes)
    graph.nodes += [Node("input", dtype, (), (number, place)) for place in range(aval.size)]
    return np.arange(first, len(graph.nodes)).reshape(aval.shape)


def _constants(graph: Graph, numbers: Any, aval: Any) -> np.ndarray:
    return _each(partial(graph.constant, dtype=_checked(aval)), np.asarray(numbers))


def _run(graph: Graph, closed: ClosedJaxpr, *arguments: np.ndarray) -> list[np.ndarray]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known |= {name: _constants(graph, c, name.aval) for name, c in zip(jaxpr.constvars, closed.consts, strict=True)}

    def read(name: Any) -> np.ndarray:
        return _constants(graph, name.val, name.aval) if isinstance(name, Literal) else known[name]

    for equation in jaxpr.eqns:
        for name in equation.outvars:
            _checked(name.aval)
        if equation.primitive.name not in _RULES or len(graph.nodes) > MOST_NODES:
            raise CannotUnrollError
        results = _RULES[equation.primitive.name](graph, *map(read, equation.invars), **equation.params)
        results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, map(np.asarray, results), strict=True))
    return [read(name) for name in jaxpr.outvars]


def _each(function: Callable[..., int], *arrays: np.ndarray) -> np.ndarray:
    if not any(array.ndim for array in arrays):
        return np.array(function(*(array.item() for array in arrays)))
    return np.frompyfunc(function, len(arrays), 1)(*arrays).astype(int)


def _elementwise(function: Callable[..., int]) -> Callable[..., np.ndarray]:
    """The rule of a primitive, from what it does with a graph and one node of each operand."""
    return lambda graph, *arrays, **_: _each(partial(function, graph), *arrays)


def _plain(operation: str) -> Callable[..., np.ndarray]:
    return lambda graph, *arrays, **_: _each(partial(graph.apply, operation), *arrays)


def _divide(graph: Graph, a: int, b: int) -> int:
    if graph.nodes[a].dtype.kind != "f":
        raise CannotUnrollError
    return graph.apply("div", a, b)


def _power(graph: Graph, base: int, exponent: int) -> int:
    return graph.apply("pow", base, graph.convert(exponent, graph.nodes[base].dtype))


def _integer_power(graph: Graph, x: int, power: int) -> int:
    if power < 0:
        return _divide(graph, graph.like(x, 1), _integer_power(graph, x, -power))
    if power == 0:
        return graph.like(x, 1)
    half = _integer_power(graph, x, power // 2)
    square = graph.apply("mul", half, half)
    return graph.apply("mul", square, x) if power % 2 else square


def _sign(graph: Graph, x: int) -> int:
    above, below = (graph.apply(comparison, x, graph.like(x, 0)) for comparison in ("gt", "lt"))
    return graph.apply("where", above, graph.like(x, 1), graph.apply("where", below, graph.like(x, -1), x))


def _round(graph: Graph, x: np.ndarray, rounding_method: RoundingMethod) -> np.ndarray:
    if rounding_method != RoundingMethod.TO_NEAREST_EVEN:
        raise CannotUnrollError
    return _plain("rint")(graph, x)


def _logistic(graph: Graph, x: int) -> int:
    one = graph.like(x, 1)
    return graph.apply("div", one, graph.apply("add", one, graph.apply("exp", graph.apply("neg", x))))


def _select(graph: Graph, which: int, chosen: int, *others: int) -> int:
    for number, other in enumerate(others, 1):
        is_this = which if graph.nodes[which].dtype == BOOL else graph.apply("eq", which, graph.like(which, number))
        chosen = graph.apply("where", is_this, other, chosen)
    return chosen


def _along(array: np.ndarray, axes: Sequence[int], function: Callable[[list[int]], int]) -> np.ndarray:
    """`function` of each list of nodes that runs along these axes."""
    if not array.size:
        raise CannotUnrollError
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = moved.shape[: array.ndim - len(axes)]
    return np.reshape([function(nodes) for nodes in moved.reshape(int(np.prod(kept)), -1).tolist()], kept)


def _reduction(operation: str) -> Callable[..., np.ndarray]:
    return lambda graph, x, axes, **_: _along(x, axes, partial(reduce, partial(graph.apply, operation)))


def _place_of_best(comparison: str) -> Callable[..., np.ndarray]:
    """The first of equals wins, and so does the first NaN."""

    def place(graph: Graph, dtype: np.dtype, nodes: list[int]) -> int:
        best, found, do = nodes[0], graph.constant(0, dtype), graph.apply
        for number, node in enumerate(nodes[1:], 1):
            wins = do("and", do("not", do(comparison, best, node)), do("eq", best, best))
            best, found = do("where", wins, node, best), do("where", wins, graph.constant(number, dtype), found)
        return found

    return lambda graph, x, axes, index_dtype: _along(x, axes, partial(place, graph, index_dtype))


def _dot(graph: Graph, a: np.ndarray, b: np.ndarray, dimension_numbers: Any, **options: Any) -> np.ndarray:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    if not (a.size and b.size) or a.size * b.size > 50 * MOST_NODES:
        raise CannotUnrollError
    dtype = options["preferred_element_type"] or graph.nodes[a.flat[0]].dtype

    def arranged(x: np.ndarray, batch: tuple[int, ...], summed: tuple[int, ...]) -> np.ndarray:
        """[batch axes, free axes, summed axes]"""
        x = _each(partial(graph.convert, dtype=dtype), x)
        return np.moveaxis(x, (*batch, *summed), (*range(len(batch)), *range(-len(summed), 0)))

    a, b = arranged(a, batch_a, summed_a), arranged(b, batch_b, summed_b)
    free_a, free_b = (x.ndim - len(batch_a) - len(summed_a) for x in (a, b))
    a = np.expand_dims(a, tuple(len(batch_a) + free_a + np.arange(free_b)))
    b = np.expand_dims(b, tuple(len(batch_a) + np.arange(free_a)))
    products = _each(partial(graph.apply, "mul"), a, b)
    return _reduction("add")(graph, products, range(products.ndim - len(summed_a), products.ndim))


def _broadcast(graph: Graph, x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _pad(graph: Graph, x: np.ndarray, filler: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (before, after, between) in enumerate(padding_config):
        places = np.arange(x.shape[axis]) * (between + 1) + before
        length = before + after + max(x.shape[axis] * (between + 1) - between, 0)
        padded, is_kept = np.full((length, *np.delete(x.shape, axis)), filler), (places >= 0) & (places < length)
        padded[places[is_kept]] = np.moveaxis(x, axis, 0)[is_kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _slice(graph: Graph, x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _iota(graph: Graph, dtype: np.dtype, shape: Any, dimension: int, **_: Any) -> np.ndarray:
    return _each(partial(graph.constant, dtype=dtype), np.indices(shape)[dimension])


def _cond(graph: Graph, which: np.ndarray, *arrays: np.ndarray, branches: Sequence[ClosedJaxpr], **_: Any) -> list:
    outcomes = zip(*(_run(graph, branch, *arrays) for branch in branches), strict=True)
    return [_each(partial(_select, graph), which, *each) for each in outcomes]


def _inline(graph: Graph, *arrays: np.ndarray, **parameters: Any) -> list[np.ndarray]:
    return _run(graph, parameters.get("jaxpr") or parameters["call_jaxpr"], *arrays)


# By the names of JAX's primitives. Each takes a graph, and then the primitive's operands and parameters.
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _plain(name) for name in OPERATIONS},
    "add_any": _plain("add"),
    "div": _elementwise(_divide),
    "pow": _elementwise(_power),
    "integer_pow": lambda graph, x, y: _each(partial(_integer_power, graph, power=y), x),
    "square": _elementwise(partial(_integer_power, power=2)),
    "sign": _elementwise(_sign),
    "logistic": _elementwise(_logistic),
    "rsqrt": _elementwise(lambda graph, x: _integer_power(graph, graph.apply("sqrt", x), -1)),
    "is_finite": _elementwise(lambda graph, x: graph.apply("lt", graph.apply("abs", x), graph.like(x, np.inf))),
    "round": _round,
    "select_n": _elementwise(_select),
    "clamp": _elementwise(lambda graph, low, x, high: graph.apply("min", graph.apply("max", x, low), high)),
    "convert_element_type": lambda graph, x, new_dtype, **_: _each(partial(graph.convert, dtype=new_dtype), x),
    **{f"reduce_{name}": _reduction(name) for name in ("max", "min", "and", "or")},
    "reduce_sum": _reduction("add"),
    "reduce_prod": _reduction("mul"),
    "argmax": _place_of_best("ge"),
    "argmin": _place_of_best("le"),
    "dot_general": _dot,
    **dict.fromkeys(("stop_gradient", "copy", "copy_p"), lambda graph, x: x),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda graph, x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda graph, x, dimensions: x.squeeze(dimensions),
    "transpose": lambda graph, x, permutation: x.transpose(permutation),
    "rev": lambda graph, x, dimensions: np.flip(x, dimensions),
    "concatenate": lambda graph, *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda graph, *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda graph, x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda graph, x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "gather": indexing.gather,
    "dynamic_slice": indexing.dynamic_slice,
    "scatter-add": indexing.scatter_add,
    "cond": _cond,
    **dict.fromkeys(("jit", "closed_call", "custom_jvp_call", "custom_vjp_call"), _inline),
}
