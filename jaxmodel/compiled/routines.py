"""A function from arrays to arrays, and all that is made of it: its parts, its derivatives, and its native code."""

import pickle
import platform
import uuid
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxmodel.compiled.conventions import own_conventions, uncollected
from jaxmodel.compiled.loops import arguments_of, write_loops
from jaxmodel.compiled.scalars import Unrolled
from jaxmodel.compiled.unrolling import unroll
from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.native.linking import address_by_key

UNROLLED = Shelf("compiled", most_bytes=2**27, programs=True)

Types = tuple[ShapeDtypeStruct, ...]
Numbers = tuple[int, ...]  # of inputs or outputs


class Routine:
    """All of it is made when first needed, so a run that finds its code in the cache neither traces nor compiles."""

    def __init__(self, key: str | None, inputs: Types, outputs: Types, trace: Callable[[], ClosedJaxpr]) -> None:
        """With the package's source, `key` decides all that it does. A user's function has none."""
        self.key, self.inputs, self.outputs, self._trace = key, inputs, outputs, trace
        self._made = Recent()

    @cached_property
    def jaxpr(self) -> ClosedJaxpr:
        return self._trace()

    @cached_property
    def unrolled(self) -> Unrolled | None:
        return remembered(("unrolled", self.key), lambda: unroll(self.jaxpr)) if self.key else unroll(self.jaxpr)

    @cached_property
    @own_conventions()
    def identity(self) -> str:
        """A key that changes whenever what it computes may have."""
        if self.key or self.unrolled:
            return key_of(_fingerprint(), self.key or self.unrolled)
        # The program's text, and the large constants that JAX keeps beside it; a new key if those are not all of it.
        lowered = jax.jit(jaxpr_as_fun(self.jaxpr), keep_unused=True).lower(*self.inputs)
        text, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
        if "callback" in text or ("jax.const" in text and not constants):
            return uuid.uuid4().hex
        return key_of(text.encode(), *(np.asarray(constant).tobytes() for constant in constants))

    @cached_property
    def reads(self) -> list[int]:
        """The inputs that its native code needs."""
        assert self.unrolled
        return arguments_of(self.unrolled)

    def address(self, by_column: frozenset[int], optimised: bool) -> int:
        """Of its native code, for these inputs to differ from column to column."""
        assert self.unrolled
        key = key_of(self.identity, sorted(by_column))
        return address_by_key(key, partial(write_loops, self.unrolled, by_column), optimised)

    def only(self, kept: Numbers) -> "Routine":
        """Some of its outputs, with none of the work that only the others need."""
        return self if kept == tuple(range(len(self.outputs))) else self._made.get(kept, lambda: _Part(self, kept))

    def derivative(self, moved: Numbers, forward: bool) -> "Derivative":
        return self._made.get((moved, forward), lambda: Derivative(self, moved, forward))


class _Part(Routine):
    def __init__(self, whole: Routine, kept: Numbers) -> None:
        self.whole, self.kept = whole, kept
        outputs = tuple(whole.outputs[number] for number in kept)
        super().__init__(whole.key and key_of(whole.key, kept), whole.inputs, outputs, self._pruned)

    def _pruned(self) -> ClosedJaxpr:
        whole = self.whole.jaxpr
        part = whole.jaxpr.replace(outvars=[whole.jaxpr.outvars[number] for number in self.kept])
        return ClosedJaxpr(dce_jaxpr(part, [True] * len(self.kept), instantiate=True)[0], whole.consts)

    @cached_property
    def unrolled(self) -> Unrolled | None:
        return self.whole.unrolled and self.whole.unrolled.only(self.kept)


class Derivative(Routine):
    """It takes the base's inputs, and then what it is linear in.

    Forward, that is a change of each `moved` input, and it gives the change of each output (a JVP). Backward, that is
    a weight for each output, and it gives the slope of their weighted sum to each moved input (a VJP).
    """

    def __init__(self, base: Routine, moved: Numbers, forward: bool) -> None:
        self.base, self.moved, self.forward = base, moved, forward
        changes = tuple(base.inputs[number] for number in moved)
        linear, outputs = (changes, base.outputs) if forward else (base.outputs, changes)
        key = base.key and key_of(base.key, moved, forward)
        super().__init__(key, base.inputs + linear, outputs, self._differentiated)

    @uncollected()
    @own_conventions()
    def _differentiated(self) -> ClosedJaxpr:
        base, count = jaxpr_as_fun(self.base.jaxpr), len(self.base.inputs)

        def derivative(*arguments: jax.Array) -> Sequence[jax.Array]:
            def of_moved(*values: jax.Array) -> list[jax.Array]:
                return base(*(dict(enumerate(arguments[:count])) | dict(zip(self.moved, values, strict=True))).values())

            at, linear = [arguments[number] for number in self.moved], list(arguments[count:])
            return jax.jvp(of_moved, at, linear)[1] if self.forward else jax.vjp(of_moved, *at)[1](linear)

        return jax.make_jaxpr(derivative)(*self.inputs)

    def only(self, kept: Numbers) -> "Derivative":
        if self.forward:
            return self.base.only(kept).derivative(self.moved, forward=True)
        return self.base.derivative(tuple(self.moved[number] for number in kept), forward=False)

    def transposed(self) -> "Derivative":
        return self.base.derivative(self.moved, not self.forward)


class Recent:
    """The few things that were last asked for, by key."""

    def __init__(self, most: int = 64) -> None:
        self._most, self._kept = most, dict[Hashable, Any]()  # the last in order is the latest used

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        found = self._kept[key] = self._kept.pop(key, None) or make()
        for oldest in list(self._kept)[: -self._most]:
            self._kept.pop(oldest, None)
        return found


def remembered(label: object, make: Callable[[], Any]) -> Any:
    """What `make` gave for this label in an earlier run of the same code, or gives now."""
    key = key_of(_fingerprint(), label)
    if entry := UNROLLED.load(key):
        return pickle.loads(entry)
    made = make()
    UNROLLED.save(key, pickle.dumps(made))
    UNROLLED.trim()
    return made


@cache
def _fingerprint() -> str:
    """All that decides what a function of the package traces to, besides its arguments."""
    layers = ("compiled", "hardware", "profiles", "model", "study")
    source = source_version("*.py", *(f"{layer}/**/*.py" for layer in layers))
    return key_of(jax.__version__, platform.python_version(), source)
