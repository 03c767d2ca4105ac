"""What a mechanism is given, and the three kinds of term that it returns."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.values import find_key
from jaxmodel.model.caches import Caches, caches
from jaxmodel.model.occupancy import Occupancy, occupancy
from jaxmodel.model.prediction import STACK
from jaxmodel.model.smooth import Number
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.schema import STAGES, Arrays

EVENTS = (
    *PATH_EVENTS,
    "l1_hit",  # a wait on memory that ends in L1
    "l1_miss",  # one that does not
    "straggle",  # a standard deviation of one miss, by which the slowest warp is late
    "block",  # once in the life of each block
    "turnover",  # a block takes the slot of another
)
SCOPES = ("subcore", "sm", "chip")
EVENLY = np.full(STAGES, 1 / STAGES, np.float32)


class Context(NamedTuple):
    """One kernel on one GPU."""

    kernel: Arrays
    gpu: Gpu
    warm: bool
    occupancy: Occupancy
    caches: Caches


def context_of(kernel: Arrays, gpu: Gpu, warm: bool) -> Context:
    resident = occupancy(kernel, gpu)
    return Context(kernel, gpu, warm, resident, caches(kernel, gpu, resident, warm))


def _label(**default: str) -> str:
    """A field that JAX neither traces nor differentiates."""
    return field(metadata={"static": True}, **default)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Term:
    """Some cycles, and what to tell users of them.

    Attributes:
        cycles: Each kind says what they are counted for.
        key: The hardware key that governs them. A better value of it must make them fewer.
        meaning: Their cause, as the subject of a sentence: "bank conflicts in shared memory".
        stack: Their part of the cycle stack.
    """

    cycles: Number
    key: str = _label()
    meaning: str = _label()
    stack: str = _label()

    def check(self) -> None:
        if find_key(self.key).name != self.key:
            raise InputError(f"the term for {self.meaning}: write its key as {find_key(self.key).name!r}")
        self._require("stack", STACK)

    def _require(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) not in choices:
            raise InputError(f"the term for {self.meaning}: its {name} must be one of {', '.join(choices)}")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fixed(Term):
    """Cycles a launch, which nothing overlaps."""

    stack: str = _label(default="launch")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Delay(Term):
    """Cycles for each `event` on a block's critical path. Other warps can work meanwhile."""

    stack: str = _label(default="memory_data")
    _: KW_ONLY
    event: str = _label()

    def check(self) -> None:
        super().check()
        self._require("event", EVENTS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Station(Term):
    """Cycles for which a mean block keeps a resource busy.

    Attributes:
        resource: Terms that name the same resource take turns on it.
        scope: Who shares it: a sub-core's warps, an SM's blocks, or the chip. A sub-core's cycles are its mean's.
        burstiness: How far the work that a block's warps bring at once is served in one piece, from 0 to 1.
        queue: Cycles that each wait beyond L1 queues here, when the resource is half busy.
        exposed: Share of a block's own burst that its warps must sit out, because it goes with their waits.
        on_path: Share of the cycles that the block's own path already holds. They count only against other blocks.
        stages: [STAGES] shares of the cycles, over a block's life.
        at_start: A block passes it before its first instruction.
    """

    stack: str = _label(default="memory_structural")
    _: KW_ONLY
    resource: str = _label()
    scope: Literal["subcore", "sm", "chip"] = field(default="sm", metadata={"static": True})
    burstiness: Number = 0.0
    queue: Number = 0.0
    exposed: Number = 0.0
    on_path: Number = 0.0
    stages: jax.Array | np.ndarray = field(default_factory=lambda: EVENLY)
    at_start: bool = field(default=False, metadata={"static": True})

    def check(self) -> None:
        super().check()
        self._require("scope", SCOPES)


Mechanism = Callable[[Context], Iterable[Term]]
