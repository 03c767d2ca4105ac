"""Sweeps: every design of a grid, a sample or a list, over a mix of kernels."""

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
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.checkpoints import Checkpoints
from jaxmodel.study.explore.cluster import in_order, workers
from jaxmodel.study.explore.designs import Designs, Vary, designs
from jaxmodel.study.explore.evaluate import Study, power_of_two
from jaxmodel.study.explore.objective import Weights, kernel_weights
from jaxmodel.study.explore.results import (
    Digest,
    design_columns,
    pareto_front,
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
    pareto: bool = False
    per_kernel: bool = False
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
    - `pareto`: keep only the front of time against area.
    - `per_kernel`: a row for each design and kernel.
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
    digest = Digest(chosen.total, chosen.axes, expected_rows=1 if settings.pareto else most_rows)
    try:
        with atomic(path) as scratch:
            write_tables(map(digest.see, _tables(study, chosen, settings, checkpoints)), scratch, path.suffix)
    except OSError as error:
        raise InputError(f"{path}: cannot write the sweep: {error.strerror or error}") from None
    digest.restored = checkpoints.restored
    return digest


def _prepare(profile: ProfileLike, gpu: GpuLike, vary: Vary, options: Options) -> tuple[Study, Designs]:
    profile, gpu = loaded(profile, gpu)
    chosen = designs(gpu, vary, options.samples, options.seed)
    chosen.require_feasible(len(profile), options.max_designs)
    weights = kernel_weights(profile, options.weights)
    per_kernel = options.per_kernel and not options.pareto  # a front is found first, and then split by kernel
    return Study(profile, gpu, weights, options.model, options.warm, options.geomean, per_kernel, chosen.total), chosen


def _tables(study: Study, chosen: Designs, options: Options, checkpoints: Checkpoints | None) -> Iterator[pa.Table]:
    tables = _rows(study, chosen, options, checkpoints)
    if not options.pareto:
        return tables
    front = pareto_front(next(tables))
    for table in tables:
        front = pareto_front(pa.concat_tables([front, table]))
    if not len(front):
        raise InputError("there is no front, since every design has a kernel that cannot launch; leave out --pareto")
    if not options.per_kernel:
        return iter([front])
    on_front = designs(study.gpu, pa.table(design_columns(front)))
    return _rows(replace(study, per_kernel=True, designs=len(front)), on_front, replace(options, progress=None), None)


def _rows(study: Study, chosen: Designs, options: Options, checkpoints: Checkpoints | None) -> Iterator[pa.Table]:
    with workers(options.executor, study) as (submit, width):
        # This first task compiles the model, once, while the first designs are drawn.
        own = submit(Study.evaluate_own, [key for axis in chosen.axes for key in axis.split("+")])
        chunks = chosen.chunks(max(power_of_two(CHUNK_PAIRS // len(study.profile)), study.tile[1]))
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
                yield rows(study, _joined(c for c, _ in group), _joined(o for _, o in group), own.result())
                group = []


def _joined(chunks: Iterable[Columns]) -> Columns:
    parts = list(chunks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
