"""A traced function as a flat list of NumPy calls."""

import inspect
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from jaxmodel.compiled.primitives import ELEMENTWISE, PRIMITIVES

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint")
_IDENTITIES = ("stop_gradient", "copy", "optimization_barrier")
_SCAN = ("jaxpr", "length", "num_consts", "num_carry", "reverse")
_LONGEST_LOOP = 64  # a loop is unrolled


class Step(NamedTuple):
    primitive: str
    parameters: dict[str, Any]
    inputs: tuple[int, ...]
    output: int | tuple[int, ...]
    last_uses: tuple[int, ...] = ()


class Program:
    """Values have numbers: first the arguments, then constants and results as they arise.

    A repeated step is done once, a step on constants is done here, and a step that no output needs is dropped.
    Raises NotImplementedError if the function has a primitive that `PRIMITIVES` lacks.
    """

    def __init__(self, jaxpr: ClosedJaxpr) -> None:
        builder = _Builder(len(jaxpr.in_avals))
        self.dtypes = [aval.dtype for aval in jaxpr.in_avals]
        self.outputs = builder.inline(jaxpr, range(len(self.dtypes)))
        self.size = builder.size
        self.steps: list[Step] = []
        needed = set(self.outputs)
        for step in reversed(builder.steps):
            if needed.intersection(step.output if isinstance(step.output, tuple) else [step.output]):
                self.steps.append(step._replace(last_uses=tuple(set(step.inputs) - needed)))
                needed.update(step.inputs)
        self.steps.reverse()
        self.constants = {number: value for number, value in builder.constants.items() if number in needed}

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        values: list[Any] = [None] * self.size
        values[: len(arguments)] = map(np.asarray, arguments, self.dtypes)
        for number, value in self.constants.items():
            values[number] = value
        get = values.__getitem__
        with np.errstate(all="ignore"):
            for primitive, parameters, inputs, output, last_uses in self.steps:
                result = PRIMITIVES[primitive](*map(get, inputs), **parameters)
                if isinstance(output, tuple):
                    values[output[0] : output[-1] + 1] = result
                else:
                    values[output] = result
                for number in last_uses:
                    values[number] = None
        return [np.array(values[number]) for number in self.outputs]


@cache
def _parameter_names(primitive: str) -> list[str]:
    if primitive not in PRIMITIVES:
        raise NotImplementedError(primitive)
    parameters = () if primitive in ELEMENTWISE else inspect.signature(PRIMITIVES[primitive]).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]


class _Builder:
    def __init__(self, arguments: int) -> None:
        self.size = arguments
        self.steps: list[Step] = []
        self.constants: dict[int, np.ndarray] = {}
        self._known: dict[Hashable, list[int]] = {}

    def _numbers(self, count: int) -> list[int]:
        self.size += count
        return list(range(self.size - count, self.size))

    def _constant(self, value: Any, dtype: Any = None) -> int:
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = self._numbers(1)
            self.constants[self.size - 1] = array
        return self._known[key][0]

    def _step(
        self, primitive: str, parameters: dict[str, Any], inputs: Sequence[int], results: int | None
    ) -> list[int]:
        """`results` is None unless the primitive returns a list."""
        key = (primitive, repr(parameters), *inputs)
        if key not in self._known:
            if all(number in self.constants for number in inputs):
                with np.errstate(all="ignore"):
                    value = PRIMITIVES[primitive](*(self.constants[number] for number in inputs), **parameters)
                self._known[key] = [*map(self._constant, [value] if results is None else value)]
            else:
                numbers = self._known[key] = self._numbers(results or 1)
                self.steps.append(
                    Step(primitive, parameters, (*inputs,), numbers[0] if results is None else (*numbers,))
                )
        return self._known[key]

    def inline(self, closed: ClosedJaxpr, arguments: Sequence[int]) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, arguments, strict=True))
        numbers |= {
            var: self._constant(c, var.aval.dtype) for var, c in zip(jaxpr.constvars, closed.consts, strict=True)
        }

        def number(var: Any) -> int:
            return self._constant(var.val, var.aval.dtype) if isinstance(var, Literal) else numbers[var]

        for equation in jaxpr.eqns:
            numbers.update(
                zip(equation.outvars, self._equation(equation, [*map(number, equation.invars)]), strict=True)
            )
        return [*map(number, jaxpr.outvars)]

    def _equation(self, equation: Any, inputs: list[int]) -> list[int]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            inner = parameters.get("jaxpr") or parameters["call_jaxpr"]
            return self.inline(inner if isinstance(inner, ClosedJaxpr) else ClosedJaxpr(inner, ()), inputs)
        if name == "scan" and parameters["length"] <= _LONGEST_LOOP:
            return self._unroll(inputs, **{key: parameters[key] for key in _SCAN})
        if name in _IDENTITIES or (
            name == "convert_element_type" and parameters["new_dtype"] == equation.invars[0].aval.dtype
        ):
            return inputs
        results = len(equation.outvars) if equation.primitive.multiple_results else None
        return self._step(name, {key: parameters[key] for key in _parameter_names(name)}, inputs, results)

    def _unroll(
        self, inputs: list[int], jaxpr: ClosedJaxpr, length: int, num_consts: int, num_carry: int, reverse: bool
    ) -> list[int]:
        fixed, carry = inputs[:num_consts], inputs[num_consts : num_consts + num_carry]
        step = partial(self._step, parameters={"axis": 0})
        scanned = [step("unstack", inputs=[number], results=length) for number in inputs[num_consts + num_carry :]]
        emitted: list[list[int]] = [[]] * length
        for turn in reversed(range(length)) if reverse else range(length):
            outputs = self.inline(jaxpr, [*fixed, *carry, *(parts[turn] for parts in scanned)])
            carry, emitted[turn] = outputs[:num_carry], outputs[num_carry:]
        return carry + [step("stack", inputs=parts, results=None)[0] for parts in zip(*emitted, strict=True)]
