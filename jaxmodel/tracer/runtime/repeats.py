"""Skips a launch that has run before on the same input.

The engine is deterministic, so a launch's outcome follows from its code, shape and parameters, and from the contents
of the allocations that it touches. Each content has a label, and equal labels mean equal bytes. A write gives a new
serial number, which is free. Where it may pay, that is replaced by a hash, which also knows a content that comes back.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import xxhash

from jaxmodel.tracer.memory import Allocation, GlobalMemory
from jaxmodel.traces.schema import Trace

# Bytes worth hashing for each second that a launch runs. The first rate, near the hash's own speed, holds for a few
# runs each time that their count doubles, since an iteration may reach its fixed point late.
PROBING_RATE, STEADY_RATE, PROBING_RUNS = 1e10, 5e8, 8
ALWAYS_HASHED = 1 << 20
MOST_REMEMBERED = 1 << 14
MOST_KEPT_BYTES = 512 << 20  # of results, in all
ON_DISK_FROM, DISK_DISCOUNT = 64 << 20, 8  # a larger array waits in a temporary file, and counts so many times less

Label = int | bytes
State = tuple[tuple[int, Label], ...]  # the addresses and labels of some allocations


class Outcome(NamedTuple):
    trace: Trace | None
    printed: bytes
    repeatable: bool = True
    touched: Sequence[int] = ()  # the addresses of its allocations, which `Repeats.run` fills in


class _Footprint(NamedTuple):
    """What a launch touched when it last ran."""

    addresses: Sequence[int]
    seconds: float
    runs: int  # since it was last skipped

    @property
    def worth_hashing(self) -> float:
        probing = self.runs - (1 << self.runs.bit_length() >> 1) < PROBING_RUNS
        return max(self.seconds * (PROBING_RATE if probing else STEADY_RATE), ALWAYS_HASHED)


class _Result(NamedTuple):
    address: int
    label: Label
    content: np.ndarray


class _Known(NamedTuple):
    outcome: Outcome
    results: list[_Result] | None  # what the launch changed; None until its input has been seen twice


class Repeats:
    def __init__(self, memory: GlobalMemory) -> None:
        self.memory = memory
        self.exposed: set[Allocation] = set()  # the host may write these without a call
        self._labels: dict[Allocation, Label] = defaultdict(count().__next__)
        self._labelled_exposed: set[Allocation] = set()  # whose labels hold only until the host runs again
        self._owed: dict[Allocation, np.ndarray] = {}  # results of skipped launches, not yet put in place
        self._footprints: dict[Hashable, _Footprint] = {}
        self._known: dict[tuple[Hashable, State], _Known] = {}
        self._kept_bytes = 0

    def settle(self) -> None:
        """Must come before anything reads or writes device memory."""
        while self._owed:
            allocation, content = self._owed.popitem()
            allocation.data[:] = content

    def changed(self, allocation: Allocation) -> None:
        self._labels.pop(allocation, None)

    def forget(self, allocation: Allocation) -> None:
        self.changed(allocation)
        self._owed.pop(allocation, None)
        self.exposed.discard(allocation)

    def replay(self, launch: Hashable, traced: bool) -> Outcome | None:
        """The outcome of a launch that is known on the present input."""
        while self._labelled_exposed:
            self.changed(self._labelled_exposed.pop())
        if (footprint := self._footprints.get(launch)) is None:
            return None
        found = {a.address: a for address in footprint.addresses if (a := self.memory.find(address))}
        if (known := self._known.get((launch, self._state(found.values())))) is None:
            self._hash(found.values(), footprint.worth_hashing)
            known = self._known.get((launch, self._state(found.values())))
        if list(found) != footprint.addresses or known is None or known.results is None:
            return None
        if traced and known.outcome.trace is None:
            return None
        for address, label, content in known.results:
            self._owed[found[address]], self._labels[found[address]] = content, label
        self._footprints[launch] = footprint._replace(runs=0)
        return known.outcome

    def run(self, launch: Hashable, constants: list[Allocation], execute: Callable[[], Outcome]) -> Outcome:
        """Run a launch that `replay` did not know. It may read `constants` without marking them."""
        self.settle()
        start = time.process_time()
        outcome = execute()
        seconds = time.process_time() - start
        read, written = (set(self.memory.take_marked(marks)) for marks in (self.memory.read, self.memory.written))
        touched = sorted({*read, *written, *constants}, key=lambda allocation: allocation.address)
        before = self._state(touched)
        outcome = outcome._replace(touched=[address for address, _ in before])
        for allocation in written:
            self.changed(allocation)
        if not outcome.repeatable:
            return outcome
        earlier = self._footprints.get(launch)
        footprint = _Footprint(outcome.touched, seconds, earlier.runs + 1 if earlier else 1)
        _remember(self._footprints, launch, footprint)
        if earlier or not self.exposed.isdisjoint(touched):
            self._hash(touched, footprint.worth_hashing)
        after = self._state(touched)
        if before == after or not read & written:  # running it again now would change nothing
            _remember(self._known, (launch, after), _Known(outcome, []))
        if before != after and earlier:
            results = self._results(written) if (launch, before) in self._known else None
            _remember(self._known, (launch, before), _Known(outcome, results))
        return outcome

    def _results(self, written: set[Allocation]) -> list[_Result] | None:
        sizes = (len(allocation.data) for allocation in written)
        size = sum(size if size < ON_DISK_FROM else size // DISK_DISCOUNT for size in sizes)
        if size > MOST_KEPT_BYTES or written & self.exposed:  # another thread may be using its part of those
            return None
        if self._kept_bytes + size > MOST_KEPT_BYTES:
            self._known = {key: known for key, known in self._known.items() if not known.results}
            self._kept_bytes = 0
        self._kept_bytes += size
        return [_Result(allocation.address, self._labels[allocation], _copy(allocation.data)) for allocation in written]

    def _hash(self, allocations: Iterable[Allocation], most_bytes: float) -> None:
        numbered = [allocation for allocation in allocations if isinstance(self._labels[allocation], int)]
        if sum(len(allocation.data) for allocation in numbered) <= most_bytes:
            for allocation in numbered:
                self._labels[allocation] = xxhash.xxh3_128_digest(self._owed.get(allocation, allocation.data).data)

    def _state(self, allocations: Collection[Allocation]) -> State:
        self._labelled_exposed.update(self.exposed.intersection(allocations))
        return tuple((allocation.address, self._labels[allocation]) for allocation in allocations)


def _copy(content: np.ndarray) -> np.ndarray:
    if len(content) < ON_DISK_FROM:
        return content.copy()
    with tempfile.TemporaryFile() as file:
        file.write(content.data)
        file.flush()
        return np.memmap(file, np.uint8, "r")


def _remember(table: dict[Any, Any], key: Hashable, value: object) -> None:
    table[key] = value
    if len(table) > MOST_REMEMBERED:
        del table[next(iter(table))]
