"""The variants to try: every combination of the parameters' values, a sample of those, or a list."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.study.tune.expressions import Expression
from jaxmodel.study.tune.lists import NAME, read_list, value_of

Variant = dict[str, Any]

MOST_VARIANTS = 100_000  # a day's compiling on a few cores
MOST_COMBINATIONS = 1 << 24  # that restrictions are tried on
RESULTS = (
    *("seconds", "rank", "registers", "spill_bytes", "shared_bytes", "occupancy", "bottleneck"),
    *("cannot_launch", "wrong_result", "format"),
)
_MOST_DRAWN = 1 << 20  # from more combinations than that
_BATCH = 1 << 16


def variants(
    parameters: Mapping[str, Any], listed: Any, restrictions: Sequence[str], samples: int | None, seed: int
) -> list[Variant]:
    """Each row of `listed` is combined with every value of each of `parameters`. The last parameter changes fastest."""
    axes = [_columns(listed)] if listed is not None else []
    axes += [{name: _values(name, values)} for name, values in parameters.items()]
    names = [name for axis in axes for name in axis]
    _check_names(names)
    conditions = [Expression(text, names, "the restriction") for text in restrictions]
    lengths = [len(next(iter(axis.values()))) for axis in axes]
    total = prod(lengths)
    if samples is not None and samples < 1:
        raise InputError("a sample has at least 1 variant")
    if total >= 1 << 62 or (total > MOST_COMBINATIONS and not samples):
        raise InputError(f"the parameters have {total:,} combinations; give fewer values, or try some with --samples N")

    tried = total if total <= MOST_COMBINATIONS else _MOST_DRAWN
    order = np.random.default_rng(seed).choice(total, tried, replace=False) if samples else np.arange(total)
    arrays = [{name: np.array(values) for name, values in axis.items()} for axis in axes]
    kept = np.zeros(0, np.int64)
    for batch in np.split(order, range(_BATCH, tried, _BATCH)):
        places = np.unravel_index(batch, lengths)
        columns = {name: column[at] for axis, at in zip(arrays, places, strict=True) for name, column in axis.items()}
        allowed = np.ones(len(batch), bool)
        for condition in conditions:
            allowed &= condition.holds(columns).astype(bool)
        kept = np.append(kept, batch[allowed])[:samples]
        if len(kept) > MOST_VARIANTS:
            raise InputError(f"there are over {MOST_VARIANTS:,} variants; restrict them, or try some with --samples N")
        if len(kept) == samples:
            break
    if not len(kept):
        raise InputError(f"the restrictions leave none of the {tried:,} variants; loosen them")
    return [
        {name: values[at] for axis, at in zip(axes, places, strict=True) for name, values in axis.items()}
        for places in zip(*np.unravel_index(np.sort(kept), lengths), strict=True)
    ]


def _check_names(names: list[str]) -> None:
    if not names:
        raise InputError("nothing to tune; give a parameter and its values, as in --param TILE=8,16,32")
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name a parameter; use letters, digits and underscores")
        if name in RESULTS:
            raise InputError(f"{name} names a column of the results; call the parameter something else")
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice; give it once")


def _values(name: str, given: Any) -> list[Any]:
    """From `a,b,c`, `low:high`, `low:high:step` or `low:high:xFACTOR`, or any sequence."""
    if isinstance(given, str):
        values = [value for item in given.split(",") for value in _range_or_value(name, item.strip())]
    else:
        values = list(islice(given, MOST_VARIANTS + 1)) if isinstance(given, Iterable) else [given]
    if not 0 < len(values) <= MOST_VARIANTS:
        raise InputError(f"{name} needs 1 to {MOST_VARIANTS:,} values")
    return list(dict.fromkeys(value.item() if isinstance(value, np.generic) else value for value in values))


def _range_or_value(name: str, text: str) -> Sequence[Any]:
    if ":" not in text.replace("::", ""):
        return [value_of(text, name)]
    found = re.fullmatch(r"(-?\d{1,15}):(-?\d{1,15})(?::(x?)(\d{1,15}))?", text.replace(" ", ""), re.ASCII)
    low, high, step = (int(found[1]), int(found[2]), int(found[4] or 1)) if found else (0, 0, 0)
    if not found or low > high or step < 1 or (found[3] and (step < 2 or low < 1)):
        raise InputError(f"{name}={text} is no range; write whole numbers, as in 32:256:32, or 32:256:x2 to double")
    if found[3]:
        return [low * step**power for power in range(high.bit_length()) if low * step**power <= high]
    return range(low, high + 1, step)[: MOST_VARIANTS + 1]


def _columns(listed: Any) -> dict[str, list[Any]]:
    """From a file, a table, or a dictionary for each variant. The results of an earlier run are left out."""
    if isinstance(listed, str | Path):
        listed = read_list(listed, MOST_VARIANTS, ignored=RESULTS)
    rows = listed.to_pylist() if isinstance(listed, pa.Table) else list(listed)
    names = [name for name in dict.fromkeys(chain.from_iterable(rows)) if name not in RESULTS]
    if not names:
        raise InputError("the list of variants is empty; it needs a column for each parameter, and a row a variant")
    return {name: [row.get(name) for row in rows] for name in names}
