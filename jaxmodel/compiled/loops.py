"""The native loops that run an unrolled function: over rows, and within each over columns, LANES at a time.

What does not depend on the column is computed once for each row.
"""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.compiled.scalars import OPERATIONS, Node, Unrolled
from jaxmodel.native.body import body
from jaxmodel.native.flow import Function, define, each
from jaxmodel.native.storage import Array, load, spill, store
from jaxmodel.native.values import BOOL, U8, U64, Value, call, constant, overload

LANES = 8
_CACHE_LINE = 64
_LONGEST_BLOCK = 200  # instructions


class Frame(NamedTuple):
    """The first numbers that the code is given. For each argument there follow its address, and the bytes of a row."""

    rows: Any
    columns: Any  # a multiple of the lanes
    results: Any  # their address
    plane: Any  # the bytes from one number of the results to the next, each of which is [rows, columns]


def write_loops(unrolled: Unrolled, by_column: frozenset[int]) -> Function:
    """`by_column` numbers the arguments that differ from column to column."""
    return define(partial(_write, unrolled, by_column), [(U64, 1)])


def _write(unrolled: Unrolled, by_column: frozenset[int], given: Value) -> None:
    words, lanes = Array(given, U64), LANES if by_column else 1
    frame = Frame(*(words[place] for place in range(len(Frame._fields))))
    varying: dict[int, Node] = {}
    values: dict[int, Any] = {}
    for row in each(frame.rows):
        starts = {}
        for number in arguments_of(unrolled):
            place = len(frame) + 2 * number
            starts[number] = words[place] + row * words[place + 1]
        for place, node in unrolled.nodes.items():
            if _argument_of(node) in by_column or any(map(varying.__contains__, node.operands)):
                varying[place] = node
            else:
                values[place] = _emit(node, values, starts)
                _bound_block()
        for group in each(frame.columns // lanes):
            column = group * lanes
            for place, node in varying.items():
                values[place] = _emit(node, values, starts, Columns(column, frame.columns))
                _bound_block()
            plane, cell = frame.results, row * frame.columns + column
            for place in (place for result in unrolled.results for place in result):
                value = values[place].astype(_stored(values[place].dtype)).spread(lanes)
                store(Array(plane, value.dtype).at(cell), value)
                plane += frame.plane
                _bound_block()


def _bound_block() -> None:
    """LLVM's time for a basic block grows with the square of its length."""
    if len(body().lines) - body().block_start > _LONGEST_BLOCK:
        body().end_block(f"br label %{(following := body().name())}", following)


class Columns(NamedTuple):
    first: Value
    total: Value


class Table(NamedTuple):
    """Item i of lane j is `items[i x stride + j]`; or, with no stride, `items[i]` for all lanes."""

    items: Array
    stride: Value | None = None


def _emit(node: Node, values: dict[int, Any], starts: dict[int, Value], columns: Columns | None = None) -> Any:
    operands, dtype = [values[place] for place in node.operands], node.dtype
    match node.operation:
        case "constant":
            return constant(np.frombuffer(node.detail, dtype)[0], dtype)
        case "input":
            items, place = Array(starts[node.detail[0]], _stored(dtype)), node.detail[1]
            if not columns:
                return items[place].astype(dtype)
            return load(items.at(columns.total * place + columns.first), items.dtype, LANES).astype(dtype)
        case "argument":
            items = Array(starts[node.detail], dtype)
            return Table(Array(items.at(columns.first), dtype), columns.total) if columns else Table(items)
        case "table" if columns:
            return Table(spill(*(item.spread(LANES) for item in operands)), constant(LANES, U64))
        case "table":
            return Table(spill(*operands))
        case "look up":
            return _look_up(operands[0], operands[1], node.detail)
        case "convert" if operands[0].dtype.kind == "f" and dtype.kind == "i":
            like = Value("", dtype, operands[0].lanes)  # the plain conversion of a NaN could escape an index's bounds
            return call(f"llvm.fptosi.sat.{overload(like)}.{overload(operands[0])}", operands, like)
        case "convert":
            return operands[0].astype(U8 if operands[0].dtype == BOOL else operands[0].dtype).astype(dtype)
    return OPERATIONS[node.operation].emit(*operands)


def _look_up(table: Table, index: Value, offset: int) -> Value:
    if table.stride is not None:
        places = (index + offset).astype(U64).spread(LANES) * table.stride + constant(np.arange(LANES), U64)
        return table.items.gather(places)
    items = Array(table.items.at(offset), table.items.dtype)
    return items.gather(index) if index.lanes > 1 else items[index]


def _stored(dtype: np.dtype) -> np.dtype:
    return U8 if dtype == BOOL else dtype


def _argument_of(node: Node) -> int | None:
    return node.detail[0] if node.operation == "input" else node.detail if node.operation == "argument" else None


def arguments_of(unrolled: Unrolled) -> list[int]:
    """Those that it reads."""
    return sorted({number for node in unrolled.nodes.values() if (number := _argument_of(node)) is not None})


def run_loops(address: int, arguments: dict[int, np.ndarray], rows: int, columns: int, results: Sequence[Any]) -> list:
    """The results, each as [columns, rows, its own shape].

    Args:
        address: Of the code.
        arguments: By number, each as [columns or 1, rows or 1, items], in the type that the code reads.
        rows, columns: How many there are.
        results: The shape and dtype of each.
    """
    has_lanes = any(len(argument) > 1 for argument in arguments.values())
    width = -(-columns // LANES) * LANES if has_lanes else 1
    # An odd number of cache lines, so that the planes do not compete for the same sets.
    plane = (rows * width * max(result.dtype.itemsize for result in results) // _CACHE_LINE + 1 | 1) * _CACHE_LINE
    firsts = np.cumsum([0, *(result.size for result in results)]).tolist()
    memory, held = np.empty((firsts[-1] + 1) * plane, U8), []
    words = [*Frame(rows, width, memory.ctypes.data, plane), *[0, 0] * (max(arguments, default=0) + 1)]
    for number, argument in arguments.items():
        if 1 < len(argument) < width:
            argument = np.concatenate([argument, np.repeat(argument[-1:], width - len(argument), 0)])
        argument = argument.transpose(1, 2, 0)
        if not argument[0].flags.c_contiguous or argument.strides[0] < 0:  # rows may lie any distance apart
            argument = np.ascontiguousarray(argument)
        held.append(argument)
        place = len(Frame._fields) + 2 * number
        words[place : place + 2] = argument.ctypes.data, argument.strides[0] * (len(argument) > 1)
    frame = np.array(words, U64)
    ctypes.CFUNCTYPE(None, ctypes.c_uint64)(address)(frame.ctypes.data)

    def view(first: int, result: Any) -> np.ndarray:
        item = result.dtype.itemsize
        strides = item * has_lanes, item * width, plane
        flat = np.ndarray((columns, rows, result.size), result.dtype, memory, first * plane, strides)
        return flat.reshape(columns, rows, *result.shape)

    return [view(first, result) for first, result in zip(firsts, results, strict=False)]
