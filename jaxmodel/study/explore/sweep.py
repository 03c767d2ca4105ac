"""Sweeps: every design of a grid, a sample or a list, over a mix of kernels."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.files import atomic, job, will_write, work_folder
from jaxmodel.hardware.area import area
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import find_key
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.study.explore.axes import Columns, Derive, with_derived
from jaxmodel.study.explore.cautions import Cautions
from jaxmodel.study.explore.checkpoints import Checkpoints
from jaxmodel.study.explore.cluster import in_order, workers
from jaxmodel.study.explore.designs import Designs, Vary, designs
from jaxmodel.study.explore.evaluate import Study, power_of_two
from jaxmodel.study.explore.objective import Weights, kernel_weights
from jaxmodel.study.explore.pareto import TIME_AND_AREA, Front, front_figures, pareto_front
from jaxmodel.study.explore.results import (
    LABEL,
    Digest,
    design_columns,
    require_table_suffix,
    rows,
    write_tables,
)

CHUNK_PAIRS = 2**16  # design-kernel pairs in a task, and so in a checkpoint
GROUP_ROWS = 2**15  # the fewest rows that are worth a table of their own


@dataclass(frozen=True, kw_only=True)
class Options:
    samples: int | None = None
    seed: int = 0
    pareto: Front = False
    max_area: float = math.inf
    max_power: float = math.inf
    derive: Derive | None = None
    per_kernel: bool = False
    breakdown: bool = False
    weights: Weights = None
    geomean: bool = False
    model: ModelLike = "default"
    warm: bool = False
    max_designs: int | None = None
    executor: Executor | None = None
    progress: Callable[[int, int], None] | None = None


def sweep(profile: ProfileLike, gpu: GpuLike, vary: Vary, **options: Any) -> pa.Table:
    """Predict every design, and return a row for each. `write_sweep` streams the same rows to a file.

    `vary` maps keys to their values, as a sequence or as the text of `--vary`; all combinations are tried.
    It may instead be a table of designs, or the path of one. The options are:

    - `samples`, `seed`: try this many quasi-random designs instead. `(low, high)` is then a range.
    - `pareto`: keep only the front of two or three of "time", "area", "energy" and "power". True: time and area.
    - `max_area`, `max_power`: keep only the designs within these mm2 and watts.
    - `derive`: keys that follow from the others, as for `optimize`.
    - `per_kernel`: a row for each design and kernel. `breakdown`: a column for each part of the joules.
    - `weights`: a number for each kernel, or a mapping from patterns of names to numbers.
    - `geomean`: rank by the geometric mean of the kernels' speed-ups, not by their total time.
    - `model`, `warm`: as for `predict`.
    - `max_designs`: replaces the limit on the size of a sweep.
    - `executor`: where to run; see `cluster`. `progress`: called with the designs done and their total.
    """
    settings = Options(**options)
    return pa.concat_tables(_tables(*_prepare(profile, gpu, vary, settings), settings, None))


@job()
def write_sweep(profile: ProfileLike, gpu: GpuLike, vary: Vary, path: str | Path, **options: Any) -> Digest:
    """As `sweep`, but to a Parquet or CSV file, in bounded memory.

    The file appears only when it is whole. Called again after an interruption, it goes on from where it stopped.
    """
    require_table_suffix(path := Path(path))
    will_write(path)
    settings = Options(**options)
    study, chosen = _prepare(profile, gpu, vary, settings)
    checkpoints = Checkpoints(work_folder(path), study)
    most_rows = chosen.total * (len(study.profile) if settings.per_kernel else 1)
    figures = front_figures(settings.pareto)
    digest = Digest(chosen.total, chosen.axes, 1 if figures else most_rows, figures or TIME_AND_AREA)
    try:
        with atomic(path) as scratch:
            write_tables(map(digest.see, _tables(study, chosen, settings, checkpoints)), scratch, path.suffix)
    except OSError as error:
        raise InputError(f"{path}: cannot write the sweep: {error.strerror or error}") from None
    digest.restored = checkpoints.restored
    return digest


def baseline(profile: ProfileLike, gpu: GpuLike, **options: Any) -> dict[str, Any]:
    """The row of the GPU as it is, with its name as the label: the baseline of a table or a plot."""
    profile, gpu = loaded(profile, gpu)
    study, _ = _prepare(profile, gpu, {"sms": [gpu["sms"]]}, Options(**options))
    own = study.evaluate_own(["sms"])
    return gpu.parameters | rows(study, {}, own, own).to_pylist()[0] | {LABEL: gpu.name}


def _prepare(profile: ProfileLike, gpu: GpuLike, vary: Vary, options: Options) -> tuple[Study, Designs]:
    profile, gpu = loaded(profile, gpu)
    chosen = designs(gpu, vary, options.samples, options.seed)
    chosen.require_feasible(len(profile), options.max_designs)
    weights = kernel_weights(profile, options.weights)
    per_kernel = options.per_kernel and not options.pareto  # a front is found first, and then split by kernel
    settings = options.model, options.warm, options.geomean, per_kernel, chosen.total, options.breakdown
    return Study(profile, gpu, weights, *settings), chosen


def _tables(study: Study, chosen: Designs, options: Options, checkpoints: Checkpoints | None) -> Iterator[pa.Table]:
    figures, cautions = front_figures(options.pareto), Cautions(study.gpu)
    tables = _rows(study, chosen, options, checkpoints, cautions)
    if (first := next(tables, None)) is None:
        raise InputError("no design is within --max-area and --max-power, and can launch; raise them, or widen --vary")
    if not figures:
        yield from chain([first], tables)
        return cautions.log()
    front = pareto_front(first, figures)
    for table in tables:
        front = pareto_front(pa.concat_tables([front, table]), figures)
    if not len(front):
        raise InputError("there is no front, since every design has a kernel that cannot launch; leave out --pareto")
    cautions.log()
    if options.per_kernel:
        on_front = designs(study.gpu, pa.table(design_columns(front)))
        yield from _rows(
            replace(study, per_kernel=True, designs=len(front)), on_front, Options(executor=options.executor)
        )
    else:
        yield front


def _rows(
    study: Study,
    chosen: Designs,
    options: Options,
    checkpoints: Checkpoints | None = None,
    cautions: Cautions | None = None,
) -> Iterator[pa.Table]:
    with workers(options.executor, study) as (submit, width):
        # This first task compiles the model, once, while the first designs are drawn.
        keys = [key for axis in chosen.axes for key in axis.split("+")]
        own = submit(Study.evaluate_own, keys + [find_key(key).name for key in options.derive or ()])
        size = max(power_of_two(CHUNK_PAIRS // len(study.profile)), study.tile[1])
        chunks: Iterator[Columns] = (with_derived(study.gpu, chunk, options.derive) for chunk in chosen.chunks(size))
        chunks = chain([next(chunks)], chunks)
        own.result()

        def start(chunk: Columns) -> tuple[tuple[Columns, bool], Future]:
            if checkpoints and (saved := checkpoints.load(chunk)):
                future: Future = Future()
                future.set_result(saved)
                return (chunk, False), future
            return (chunk, True), submit(Study.evaluate, chunk)

        done, group = 0, []
        for (chunk, is_new), outputs in in_order(map(start, chunks), width):
            if checkpoints and is_new:
                checkpoints.save(chunk, outputs)
            done += len(outputs["cost"])
            if options.progress:
                options.progress(done, chosen.total)
            group.append((chunk, outputs))
            if done == chosen.total or len(group) * outputs["seconds"].size >= GROUP_ROWS:
                kept = _within_budget(study, _joined(c for c, _ in group), _joined(o for _, o in group), options)
                if cautions:
                    cautions.see(*kept)
                if len(kept[1]["cost"]):
                    yield rows(study, *kept, own.result())
                group = []


def _within_budget(study: Study, chunk: Columns, outputs: Columns, options: Options) -> tuple[Columns, Columns]:
    if options.max_area == options.max_power == math.inf:
        return chunk, outputs
    areas = area(study.gpu.set({name: values for name, values in chunk.items() if name in KEYS}))
    kept = (areas <= options.max_area) & (outputs["mean_watts"] <= options.max_power)
    return {name: v[kept] for name, v in chunk.items()}, {name: v[kept] for name, v in outputs.items()}


def _joined(chunks: Iterable[Columns]) -> Columns:
    parts = list(chunks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
