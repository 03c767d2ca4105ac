"""The task lists of PPT-GPU's first paper (CAL 2019): one thread's work, by unit, with no addresses."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, streams
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place
from jaxmodel.traces.pptgpu import config, grid
from jaxmodel.traces.pptgpu.program import Task, from_tasks
from jaxmodel.traces.schema import Chunk, Launch, Trace

_UNITS = {"iALU": "IADD3", "fALU": "FFMA", "dALU": "DFMA", "SFU": "MUFU", "THREAD_SYNC": "BAR.SYNC"}
# A load, then a store. That model has no L1, so global loads bypass it.
_ACCESSES = {
    "GLOB": ("LDG.E.STRONG.GPU", "STG.E"),
    "SHARED": ("LDS", "STS"),
    "LOCAL": ("LDL", "STL"),
    "CONST": ("LDC", "MOV"),
    "PARAM": ("MOV", "MOV"),
    "TEXTURE": ("TEX", "SUST"),
    "TEX": ("TEX", "SUST"),
}
_START = r"""\[\s*\[\s*['"]"""


def recognises(start: bytes) -> bool:
    return bool(re.search(_START.encode() + rb"(.ALU|SFU|THREAD_SYNC|\w+_MEM_ACCESS)", start))


def open_file(place: Place, options: Options) -> list[Trace]:
    launch = replace(config.launch(1, {}, options, place.name), name=place.path.name.partition(".")[0])
    rate = options.l2_hit_rate or 0.0
    chunks, digest = partial(_chunks, place, launch, rate), partial(streams.digest, (place,), (launch, rate))
    return [Trace(launch, place.name, chunks, digest, place.path.stat().st_size, sampled=True, application=place.name)]


def _chunks(place: Place, launch: Launch, l2_hit_rate: float) -> Iterator[Chunk]:
    text = streams.whole_text(place, limits.TASK_LIST_BYTES)
    start = re.search(_START, text)
    try:  # JSON but for its quotes, and a hundred times cheaper to parse as such
        items = json.loads(text[start.start() :].replace("'", '"')) if start else []
    except (ValueError, RecursionError):
        raise InputError(f"{place.name}: the task list is cut short or damaged; make it again") from None
    tasks = [_task(item, number, place.name) for number, item in enumerate(items)]
    program = from_tasks([*tasks, ("EXIT", ())], launch, place.name)
    return grid.with_assumed_addresses(program, launch, l2_hit_rate, place.name)


def _task(item: Any, number: int, source: str) -> Task:
    """The latency in a task is for the GPU that the list was made for: the target's own takes its place."""
    match item:
        case [str(unit), "LOAD" | "STORE" as action, *producers] if unit.removesuffix("_MEM_ACCESS") in _ACCESSES:
            opcode = _ACCESSES[unit.removesuffix("_MEM_ACCESS")][action == "STORE"]
        case [str(unit), *rest] if unit in _UNITS:
            opcode, producers = _UNITS[unit], rest[1:]
        case _:
            opcode, producers = "", []
    if not opcode or not all(isinstance(producer, int) for producer in producers):
        raise InputError(f"{source}: task {number} cannot be {ascii(item)[:60]}; the list is damaged, so make it again")
    return opcode, producers
