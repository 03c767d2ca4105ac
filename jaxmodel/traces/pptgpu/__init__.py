"""PPT-GPU's application folders: the instructions of one block, and the addresses of every block."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.traces import streams
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place, report_missing
from jaxmodel.traces.pptgpu import config, grid, ptx, sass
from jaxmodel.traces.schema import Chunk, Launch, Trace

CONFIG = "app_config.py"


def recognises(start: bytes) -> bool:
    return bool(re.search(rb"(?m)^kernel_\d+ *= *\{", start))


def claims(names: list[str]) -> bool:
    return not {CONFIG, "sass_traces", "ptx_traces"}.isdisjoint(names)


def open_file(place: Place, options: Options) -> list[Trace]:
    return _open(place.parent, place, options)


def open_folder(folder: Place, options: Options) -> list[Trace]:
    return _open(folder, folder / CONFIG if CONFIG in folder.entries() else None, options)


def _open(folder: Place, settings: Place | None, options: Options) -> list[Trace]:
    will_read(folder.path / CONFIG)
    programs = {} if options.ptx else _numbered(folder / "sass_traces", r"kernel_(\d+)\.sass")
    is_ptx = not programs
    programs = programs or _numbered(folder / "ptx_traces", r"kernel_(\d+)\.ptx")
    if not programs:
        raise InputError(f"{folder.name}: holds no {'ptx_traces' if options.ptx else 'sass_traces or ptx_traces'}")
    memory: dict[int, dict[int, Place]] = defaultdict(dict)
    for (number, block), place in _numbered(folder / "memory_traces", r"kernel_(\d+)_block_(\d+)\.mem").items():
        memory[number][block] = place

    kernels = config.read_kernels(settings) if settings else {number: {} for (number,) in programs}
    traces, missing = [], []
    for number, figures in kernels.items():
        if not (program := programs.get((number,))):
            missing.append(f"kernel_{number}")
            continue
        launch = config.launch(number, figures, options, settings.name if settings else folder.name)
        files = (program, *memory[number].values())
        trace = Trace(
            launch,
            program.name,
            chunks=partial(_chunks, program, is_ptx, launch, memory[number], options.l2_hit_rate),
            digest=partial(streams.digest, files, (launch, is_ptx, list(memory[number]), options.l2_hit_rate)),
            size=sum(place.path.stat().st_size for place in files),
            sampled=not memory[number],
            application=folder.name if memory[number] else program.name,  # assumed addresses are nobody else's
        )
        traces.append(trace)
    report_missing(settings.name if settings else folder.name, missing, len(traces))
    return traces


def _numbered(folder: Place, pattern: str) -> dict[tuple[int, ...], Place]:
    """The files of a folder that may be absent, by the numbers in their names."""
    names = folder.entries() if os.path.isdir(folder.path) else []
    matches = filter(None, (re.fullmatch(pattern + r"(?:\.xz|\.gz)?", name, re.ASCII) for name in names))
    found = {tuple(map(int, match.groups())): folder / match[0] for match in matches}
    will_read(*(place.path for place in found.values()))
    return {numbers: place for numbers, place in sorted(found.items()) if os.path.isfile(place.path)}


def _chunks(
    place: Place, is_ptx: bool, launch: Launch, memory: dict[int, Place], l2_hit_rate: float | None
) -> Iterator[Chunk]:
    program = (ptx if is_ptx else sass).read(place, launch)
    if memory:
        if l2_hit_rate is not None:
            raise InputError(f"{place.name}: --l2-hit-rate is only for a kernel with no memory traces")
        return grid.with_recorded_addresses(program, launch, memory, place.name)
    if l2_hit_rate is None and program.reaches_global_memory():
        raise InputError(
            f"{place.name}: the kernel's files in memory_traces are missing; trace them, or give --l2-hit-rate"
        )
    return grid.with_assumed_addresses(program, launch, l2_hit_rate or 0.0, place.name)
