"""From what the user names to launches. To add a format, write its module and list it in FILES or FOLDERS."""

import os
from collections.abc import Iterable
from types import ModuleType

from jaxmodel.errors import InputError
from jaxmodel.files import is_output, will_read
from jaxmodel.traces import accelsim, parquet, pptgpu, streams
from jaxmodel.traces.accelsim import lists
from jaxmodel.traces.accelsim.forms import Twins, by_kernel
from jaxmodel.traces.options import Options, Shape
from jaxmodel.traces.places import Place, natural, note
from jaxmodel.traces.pptgpu import tasks
from jaxmodel.traces.schema import Trace
from jaxmodel.traces.selection import Launches, chooser
from jaxmodel.traces.twins import is_converted, note_twins, without_conversions

# Each has `recognises(first bytes)` and `open_file(place, options)`.
FILES = (accelsim, parquet, pptgpu, tasks, lists)
# Each has `claims(names in the folder)` and `open_folder(place, options)`.
FOLDERS = (parquet, pptgpu, lists)

FOLDER_DEPTH = 6

Source = str | os.PathLike | Trace


def open_traces(
    paths: Source | Iterable[Source],
    *,
    only: str | None = None,
    launches: Launches | None = None,
    partial: bool = False,
    grid: Shape | None = None,
    block: Shape | None = None,
    registers: int | None = None,
    shared_bytes: int | None = None,
    l2_hit_rate: float | None = None,
    ptx: bool = False,
) -> list[Trace]:
    """The launches in some trace files, kernel lists, folders or `example:NAME`s, in order. Only headers are read.

    `only` is a regular expression for kernel names, mangled or not, and `launches` picks by id: `"1-4,9"`, or numbers.
    `partial` accepts a trace that is cut short, and marks it to be scaled up from its whole blocks.
    The other options give what PPT-GPU's files lack: see docs/formats.md.
    """
    options = Options(partial, grid, block, registers, shared_bytes, l2_hit_rate, ptx)
    choose = chooser(only, launches)
    sources = [paths] if isinstance(paths, (str, os.PathLike, Trace)) else list(paths)
    if not sources:
        raise InputError("no trace was given")
    named = [[source] if isinstance(source, Trace) else _open(Place.named(source), options) for source in sources]
    note_twins([traces for source, traces in zip(sources, named, strict=True) if not isinstance(source, Trace)])
    return choose([trace for traces in named for trace in traces])


def _open(place: Place, options: Options) -> list[Trace]:
    found = _open_folder(place, options, FOLDER_DEPTH, set()) if place.path.is_dir() else _open_file(place, options)
    if not found:
        raise InputError(f"{place.name}: holds no trace; name a trace file, a kernel list, or a folder of them")
    traces = without_conversions(found)
    used = {trace.source for trace in traces}
    for index in {trace.source for trace in found if is_converted(trace)}:
        folder = Place.named(index).parent.path
        if index in used or not is_output(folder):  # a conversion that is left out may be made again
            will_read(*(folder / name for name in parquet.FILES))
    return traces


def _open_file(place: Place, options: Options) -> list[Trace]:
    will_read(place.path)
    start = streams.first_bytes(place)
    if not start:
        forms = next((forms for forms in by_kernel(place.parent.entries()).values() if place.path.name in forms), [])
        twin = "".join(f", or name its twin {form}" for form in [form for form in forms if form != place.path.name][:1])
        raise InputError(f"{place.name}: the file is empty; copy or trace it again{twin}")
    if not (reader := _reader(start)):
        raise InputError(f"{place.name}: this is no trace; {_remedy(place)}")
    return reader.open_file(place, options)


def _remedy(place: Place) -> str:
    name = place.path.name.lower()
    if name.endswith((".cu", ".cuh", ".ptx", ".cubin")):
        return "make its trace with `jaxmodel trace`"
    if name.endswith((".tar", ".tgz", ".tar.gz", ".tar.xz", ".zip", ".7z", ".bz2", ".zst")):
        return "unpack it first, since only a single file in xz or gzip is read packed"
    return "expected an Accel-Sim trace or kernel list, a PPT-GPU folder or task list, or what `convert` wrote"


def _reader(start: bytes) -> ModuleType | None:
    return next((reader for reader in FILES if reader.recognises(start)), None)


def _open_folder(folder: Place, options: Options, depth: int, seen: set[str]) -> list[Trace]:
    if (real := os.path.realpath(folder.path)) in seen:  # by a link such as `latest`, or one that goes round
        return []
    seen.add(real)
    names = folder.entries()
    will_read(*(folder.path / name for name in names if lists.is_trace_or_list(name)))
    for reader in FOLDERS:
        if reader.claims(names):
            return reader.open_folder(folder, options)
    files = [name for name in names if os.path.isfile(folder.path / name)]
    kernels = by_kernel(files).values() or [[name] for name in files if _is_one_launch(folder / name)]
    traces, twins = [], Twins()
    for forms in sorted(kernels, key=lambda forms: natural(forms[0])):
        if len(places := [folder / name for name in forms]) > 1:
            traces.append(lists.open_kernel(places, twins.choose(places), options))
        else:
            traces += _open_file(places[0], options)
    twins.report()
    inner = [folder / name for name in sorted(set(names) - set(files)) if os.path.isdir(folder.path / name)]
    if inner and not depth:
        note(f"{inner[0].name} is not searched, since it lies over {FOLDER_DEPTH} folders deep; name it to read it")
    for each in inner if depth else ():
        traces += _open_folder(each, options, depth - 1, seen)
    return traces


def _is_one_launch(place: Place) -> bool:
    """For a file whose name does not say."""
    try:
        return _reader(streams.first_bytes(place)) in (accelsim, tasks)
    except InputError:
        return False
