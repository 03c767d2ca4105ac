"""What a launch left in its arrays, and whether another left the same."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from jaxmodel.tracer.arguments import arrays_of
from jaxmodel.tracer.memory import Allocation, GlobalMemory
from jaxmodel.tracer.values import is_real

LEAST_TOLERANCE = 1e-3  # below doubles: sums of millions of floats differ so much with their order
_PIECE = 1 << 20  # elements


class Answer(NamedTuple):
    """One array, as the reference variant left it."""

    values: np.ndarray
    changed: int  # elements
    ends: tuple[int, ...]  # the first and the last of those
    scale: float  # the root of their mean square


class Arrays:
    """A launch's arrays in its memory, by their place among the tuner's arguments. Those that overlap are one."""

    def __init__(self, arguments: Sequence[Any], memory: GlobalMemory) -> None:
        self._memory, self._held = memory, dict[int, tuple[Allocation, np.dtype]]()
        for place, array in enumerate(arrays_of(tuple(arguments))):
            allocation = memory.find(memory.address(array))
            if allocation and all(allocation is not held for held, _ in self._held.values()):
                dtype = np.finfo(array.dtype).dtype if array.dtype.kind == "c" else array.dtype
                is_plain = not dtype.names and len(allocation.data) % dtype.itemsize == 0
                self._held[place] = allocation, dtype if is_plain else np.dtype(np.uint8)

    def answers(self) -> dict[int, Answer]:
        found = {}
        for place in self._held:
            values = self._values(place)
            changed = _bits(values) != _bits(_host(self._held[place][0]).view(values.dtype))
            if count := int(np.count_nonzero(changed)):
                sample = np.nan_to_num(values[changed][:: count // 4096 + 1].astype(float), posinf=0, neginf=0)
                ends = int(changed.argmax()), len(changed) - 1 - int(changed[::-1].argmax())
                found[place] = Answer(values.copy(), count, ends, float(np.std([sample, -sample])))
        return found

    def share_written(self, answers: dict[int, Answer]) -> float:
        """The least share, over the arrays, of as many elements as the reference changed."""
        return min((len(self._changed(place)) / answer.changed for place, answer in answers.items()), default=np.inf)

    def difference(self, answers: dict[int, Answer], tolerance: float | None, whole: bool) -> str:
        """The first element that differs, in words. Unless the `whole` grid ran, only those that it changed count, and
        the first and last that the reference did."""
        for place, (allocation, _) in self._held.items():
            values, answer = self._values(place), answers.get(place)
            wanted = answer.values if answer else _host(allocation).view(values.dtype)
            changed = () if whole else np.append(self._changed(place), answer.ends if answer else ())
            for at in _unequal(values, wanted) if whole else [np.asarray(changed, np.int64)]:
                for index in at[~_close(values[at], wanted[at], answer.scale if answer else 0, tolerance)][:1]:
                    return f"{allocation.name} has {values[index]!s} at index {index:,}, not {wanted[index]!s}"
        return ""

    def _values(self, place: int) -> np.ndarray:
        allocation, dtype = self._held[place]
        return allocation.data.view(dtype)

    def _changed(self, place: int) -> np.ndarray:
        allocation, dtype = self._held[place]
        now, before = _bits(self._values(place)), _bits(_host(allocation).view(dtype))
        found = [np.zeros(0, np.int64)]
        for span in self._memory.written_spans(allocation):
            start, stop = span.start // dtype.itemsize, span.stop // dtype.itemsize
            found.append(start + np.flatnonzero(now[start:stop] != before[start:stop]))
        return np.concatenate(found)


def _unequal(values: np.ndarray, wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Their indices, in pieces: comparing takes many times an element's own bytes."""
    for start in range(0, len(values), _PIECE):
        yield start + np.flatnonzero(_bits(values[start:][:_PIECE]) != _bits(wanted[start:][:_PIECE]))


def _host(allocation: Allocation) -> np.ndarray:
    assert allocation.host is not None
    return allocation.host


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _close(values: np.ndarray, wanted: np.ndarray, scale: float, tolerance: float | None) -> np.ndarray:
    """Floats may differ by a share of their own size, and of the array's typical one: sums cancel."""
    if not is_real(values.dtype):
        return np.asarray(_bits(values) == _bits(wanted))
    if tolerance is None:
        tolerance = max(float(ml_dtypes.finfo(values.dtype).eps) ** 0.5, LEAST_TOLERANCE * (values.itemsize < 8))
    return np.isclose(values.astype(float), wanted.astype(float), tolerance, tolerance * scale, equal_nan=True)
