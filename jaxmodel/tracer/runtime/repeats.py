"""Skips a launch that has run before on the same input.

The engine is deterministic, so a launch's outcome follows from its code, shape and parameters, and from the contents
of the allocations that it touches. Contents are compared by their hashes.
"""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash

from jaxmodel.tracer.memory import Allocation, GlobalMemory
from jaxmodel.traces.schema import Trace

HASHED_A_SECOND = 2e9  # bytes worth hashing to save a second of running; the hash is several times as fast
ALWAYS_HASHED = 1 << 20
MOST_REMEMBERED = 1 << 14
MOST_KEPT_BYTES = 1 << 30  # of results, in all

State = tuple[tuple[int, int | None], ...]  # the address and hash of some allocations


class Outcome(NamedTuple):
    trace: Trace | None
    printed: bytes
    repeatable: bool = True


class _Footprint(NamedTuple):
    addresses: list[int]
    seconds: float


@dataclass
class _Known:
    outcome: Outcome
    # The address, hash and bytes of what the launch changed. None until this input has been seen twice.
    results: list[tuple[int, int, np.ndarray]] | None = field(default_factory=list)


class Repeats:
    def __init__(self, memory: GlobalMemory) -> None:
        self.memory = memory
        self.exposed: set[Allocation] = set()  # the host may write these without a call
        self._hashes: dict[Allocation, int] = {}
        self._footprints: dict[Hashable, _Footprint] = {}
        self._known: dict[tuple[Hashable, State], _Known] = {}
        self._kept_bytes = 0

    def changed(self, allocation: Allocation) -> None:
        self._hashes.pop(allocation, None)

    def forget(self, allocation: Allocation) -> None:
        self.changed(allocation)
        self.exposed.discard(allocation)

    def replay(self, launch: Hashable, traced: bool) -> Outcome | None:
        """If this launch is known on the present input, leave its results in memory."""
        for allocation in self.exposed.intersection(self._hashes):
            self.changed(allocation)
        if (footprint := self._footprints.get(launch)) is None:
            return None
        found = {a.address: a for address in footprint.addresses if (a := self.memory.find(address))}
        if list(found) != footprint.addresses or not self._hash(found.values(), footprint.seconds):
            return None
        known = self._known.get((launch, self._state(found.values())))
        if known is None or known.results is None or (traced and known.outcome.trace is None):
            return None
        for address, digest, content in known.results:
            found[address].data[:], self._hashes[found[address]] = content, digest
        return known.outcome

    def run(self, launch: Hashable, constants: list[Allocation], execute: Callable[[], Outcome]) -> Outcome:
        """Run a launch that `replay` did not know. It may read `constants` without marking them."""
        start = time.process_time()
        outcome = execute()
        seconds = time.process_time() - start
        read, written = (set(self.memory.take_marked(marks)) for marks in (self.memory.read, self.memory.written))
        touched = sorted({*read, *written, *constants}, key=lambda allocation: allocation.address)
        before = self._state(touched)
        for allocation in written:
            self.changed(allocation)
        if not outcome.repeatable:
            return outcome
        _remember(self._footprints, launch, _Footprint([allocation.address for allocation in touched], seconds))
        if not self._hash(touched, seconds):
            return outcome
        after = self._state(touched)
        if before == after or not read & written:  # running it again now would change nothing
            _remember(self._known, (launch, after), _Known(outcome))
        if before != after and all(digest is not None for _, digest in before):
            results = self._results(written) if (launch, before) in self._known else None
            _remember(self._known, (launch, before), _Known(outcome, results))
        return outcome

    def _results(self, written: set[Allocation]) -> list[tuple[int, int, np.ndarray]] | None:
        size = sum(len(allocation.data) for allocation in written)
        if size > MOST_KEPT_BYTES or written & self.exposed:  # another thread may be using its part of those
            return None
        if self._kept_bytes + size > MOST_KEPT_BYTES:
            self._known = {key: known for key, known in self._known.items() if not known.results}
            self._kept_bytes = 0
        self._kept_bytes += size
        return [(allocation.address, self._hashes[allocation], allocation.data.copy()) for allocation in written]

    def _hash(self, allocations: Iterable[Allocation], seconds: float) -> bool:
        """Unless that would take long beside running the launch."""
        stale = [allocation for allocation in allocations if allocation not in self._hashes]
        if sum(len(allocation.data) for allocation in stale) > max(seconds * HASHED_A_SECOND, ALWAYS_HASHED):
            return False
        self._hashes |= {allocation: xxhash.xxh3_128_intdigest(allocation.data.data) for allocation in stale}
        return True

    def _state(self, allocations: Iterable[Allocation]) -> State:
        return tuple((allocation.address, self._hashes.get(allocation)) for allocation in allocations)


def _remember(table: dict[Any, Any], key: Hashable, value: object) -> None:
    table[key] = value
    if len(table) > MOST_REMEMBERED:
        del table[next(iter(table))]
