"""PPT-GPU's `hardware/<GPU>.py`, with its `ISA` and `compute_capability` files. They are parsed, never run."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.hardware.configs.settings import Absent, Reading, Rules, Settings, read_text
from jaxmodel.hardware.keys import KIB

# On floats, so that no expression can take long or grow large.
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
    ast.LShift: lambda left, right: left * math.pow(2, right),
}


def recognises(text: str) -> bool:
    return bool(re.search(r"^uarch[ \t]*=", text, re.MULTILINE))


def read(path: Path, text: str) -> Reading:
    values = _dictionary(text, "uarch", path.name)
    settings = Settings(values)
    settings.require("compute_capabilty", "num_SMs", "clockspeed")
    capability = int(settings.number("compute_capabilty"))
    for folder, stem, name in (
        ("compute_capability", str(capability), "cc_configs"),
        ("ISA", settings.text("gpu_arch", ""), "units_latency"),
    ):
        beside = path.parent / folder / f"{stem}.py"
        if re.fullmatch(r"\w{1,64}", stem) and beside.is_file():
            values |= _dictionary(read_text(beside), name, f"{folder}/{beside.name}")
    figures = settings.figures(RULES)
    absent = [name for name in settings.absent if name.isidentifier()]
    return Reading(f"PPT-GPU hardware file: {settings.text('gpu_name', path.stem)}", capability, figures, absent=absent)


def _dictionary(text: str, name: str, file: str) -> dict[str, Any]:
    """The last `name = {...}` of a Python file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
        known: dict[str, Any] = {}
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(target)], value):
                    known[target] = _evaluate(value, known)
    except SyntaxError as error:
        raise InputError(f"line {error.lineno} of {file} is not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{file} is nested too deeply, or is not Python") from None
    if not isinstance(known.get(name), dict):
        raise InputError(f"{file} does not hold `{name} = {{...}}`")
    return dict(known[name])


def _evaluate(node: ast.expr, known: dict[str, Any]) -> Any:
    """Constants, earlier names and arithmetic. Anything else stays as its text: an error only if a rule needs it."""
    match node:
        case ast.Constant(str() as text):
            return text
        case ast.Constant(int() | float() as value) if abs(value) < 1e300:
            return float(value)
        case ast.Name(name) if isinstance(known.get(name), float | str):
            return known[name]
        case ast.Dict(keys, values):
            entries = zip(keys, values, strict=True)
            return {key.value: _evaluate(value, known) for key, value in entries if isinstance(key, ast.Constant)}
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            operands = _evaluate(left, known), _evaluate(right, known)
            try:
                numeric = all(isinstance(operand, float) for operand in operands)
                return _OPERATORS[type(sign)](*operands) if numeric else "arithmetic on what is not a number"
            except (ArithmeticError, ValueError):
                return math.nan
    return ast.unparse(node)


def _setting(name: str) -> Callable[[Settings], float]:
    return partial(Settings.number, name=name)


def _integer_lanes(s: Settings) -> float:
    return s.number("num_INT_units_per_SM", 0) or s.number("num_SP_units_per_SM")


def _l1_size(s: Settings) -> float:
    if s.number("adaptive_cache", 0):  # a fork's setting, under which the shared size is the whole store
        return s.number("shared_mem_size")
    return s.number("shared_mem_size") + (KIB if s.number("l1_cache_bypassed", 0) else s.number("l1_cache_size"))


def _shared_size(s: Settings) -> float:
    if s.number("adaptive_cache", 0):
        return KIB * s.number("shared_mem_carveout", field=-1)
    if not s.number("shared_mem_size"):  # forks write 0 for a carve-out that follows the kernel
        raise Absent("shared_mem_size")
    return s.number("shared_mem_size")


def _tensor_lanes(s: Settings) -> float:
    """The file counts tensor cores, whose width differs by generation: it tells only whether there are any."""
    if s.number("num_TC_units_per_SM"):
        raise Absent("the width of a tensor core")
    return 0


RULES: Rules = {
    "sms": _setting("num_SMs"),
    "clock": _setting("clockspeed"),
    "reference_clock": _setting("clockspeed"),
    "capability": _setting("compute_capabilty"),
    "launch.latency": _setting("TB_launch_ovhd"),
    "launch.warm_latency": _setting("TB_launch_ovhd"),
    "sm.subcores": _setting("num_warp_schedulers_per_SM"),
    "sm.max_warps": lambda s: s.number("max_active_threads_per_SM") // 32,
    "sm.max_blocks": _setting("max_active_blocks_per_SM"),
    "sm.registers": _setting("max_registers_per_SM"),
    "sm.scheduler": lambda s: "gto" if s.text("warp_scheduling").lower() == "gto" else "lrr",
    "pipes.fp32.lanes": _setting("num_SP_units_per_SM"),
    "pipes.fp32.latency": _setting("fALU"),
    "pipes.imad.lanes": _integer_lanes,
    "pipes.imad.latency": _setting("iALU"),
    "pipes.alu.lanes": _integer_lanes,
    "pipes.alu.latency": _setting("iALU"),
    "pipes.fp16.latency": _setting("hALU"),
    "pipes.fp64.lanes": _setting("num_DP_units_per_SM"),
    "pipes.fp64.latency": _setting("dALU"),
    "pipes.xu.lanes": _setting("num_SF_units_per_SM"),
    "pipes.xu.latency": _setting("SFU"),
    "pipes.tensor.lanes": _tensor_lanes,
    "pipes.tensor.latency": _setting("hTCU"),
    "l1.size": _l1_size,
    "l1.global_loads": lambda s: "none" if s.number("l1_cache_bypassed") else "all",
    "l1.ways": _setting("l1_cache_associativity"),
    "l1.line": _setting("l1_cache_line_size"),
    "l1.latency": _setting("l1_cache_access"),
    "shared.max_size": _shared_size,
    "shared.carveout": lambda s: 0 if s.number("adaptive_cache", 0) else s.number("shared_mem_size"),
    "shared.latency": _setting("shared_mem_access"),
    "l2.size": _setting("l2_cache_size"),
    "l2.ways": _setting("l2_cache_associativity"),
    "l2.line": _setting("l2_cache_line_size"),
    "l2.slices": _setting("num_l2_partitions"),
    "l2.latency": _setting("l2_cache_access"),
    "l2.bandwidth": lambda s: s.number("noc_th_bandwidth") / s.number("clockspeed"),
    "dram.latency": _setting("dram_mem_access"),
    "dram.bandwidth": _setting("dram_th_bandwidth"),
    "dram.efficiency": lambda s: 1,  # the file's bandwidth is a measured one
}
