"""`tune`: every variant is compiled, run in part, profiled and predicted."""

import logging
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.files import atomic, job, will_write, work_folder
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.inputs import GpuLike, load_gpu
from jaxmodel.model.predict import ModelLike, chosen_model, predict
from jaxmodel.model.prediction import REFUSALS
from jaxmodel.profiles.pipeline.many_traces import profile_of_packed
from jaxmodel.profiles.scaling import check_factor, scaled
from jaxmodel.study.explore.cluster import in_order
from jaxmodel.study.explore.results import FORMAT, FORMAT_KEY, require_table_suffix, write_tables
from jaxmodel.study.tune import space
from jaxmodel.study.tune.checkpoints import Checkpoints
from jaxmodel.study.tune.space import Variant
from jaxmodel.study.tune.template import Template
from jaxmodel.study.tune.trial import Outcome, Setting, reference
from jaxmodel.study.tune.workers import finished, trials
from jaxmodel.text import csv_text
from jaxmodel.tracer import devices, triton_launch
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.compile.cuda_source import Options, split_flags
from jaxmodel.tracer.engine import MAX_STEPS
from jaxmodel.tracer.preparing import Call, require_blocks

_BATCH = 64  # variants whose profiles are held at once
_RESULTS = pa.schema(
    [
        ("seconds", pa.float64()),
        ("registers", pa.int64()),
        ("bottleneck", pa.string()),
        ("cannot_launch", pa.string()),
        ("wrong_result", pa.string()),
        ("rank", pa.int64()),
        ("spill_bytes", pa.int64()),
        ("shared_bytes", pa.int64()),
        ("occupancy", pa.float64()),
    ]
)


@job()
def tune(
    program: Any,
    kernel: str | None = None,
    grid: Any = 1,
    block: Any = None,
    args: Sequence[Any] = (),
    *,
    params: Mapping[str, Any] | None = None,
    variants: Any = None,
    restrict: str | Sequence[str] = (),
    samples: int | None = None,
    seed: int = 0,
    check: bool = True,
    tolerance: float | None = None,
    output: str | os.PathLike | None = None,
    gpu: GpuLike = devices.DEFAULT_GPU,
    model: ModelLike = "default",
    warm: bool = False,
    scale: float = 1,
    shared: int | str = 0,
    variables: Mapping[str, Any] | None = None,
    defines: Mapping[str, object] | None = None,
    includes: Sequence[str | os.PathLike] = (),
    fast_math: bool = False,
    flags: str | Sequence[str] = (),
    blocks: int | Literal["all"] | None = None,
    max_steps: int = MAX_STEPS,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
    **keywords: Any,
) -> pa.Table:
    """Predict the variants of a kernel, and return a row for each. `rank` is 1 for the fastest of those that work.

    The launch is given as to `trace`, whose other keywords these also are. Its lengths, its shared memory and its
    numbers may be expressions of the parameters, as in `grid="4096/TILE"`. The arrays stay as they are.

    Args:
        params: Each parameter's values: a sequence, or a text such as `"32:256:32"`. A parameter is a macro, a
            template argument if `kernel` names it (`"scale<TILE>"`), or a keyword of a Triton function.
        variants: A list of variants: dictionaries, a table, or its file. By default, those of a `triton.autotune`.
        restrict: Conditions that a variant must meet, such as `"TILE * BLOCK <= 1024"`.
        samples, seed: Try only so many variants, drawn at random. The seed also fills the `random:` arrays.
        check, tolerance: Whether results must agree with those of the first variant that runs, and to what share.
        output: A .csv or .parquet file to write too. Called again after an interruption, it then goes on.
        model, warm: As for `predict`. A warm variant is timed after a launch of itself.
        scale: Time each variant as if its grid and data were this many times as large.
        executor: Where to run; see `cluster`. By default, on this machine's cores.
        progress: Called with the variants done, and their total.
    """
    toolkit.root()
    require_blocks(blocks)
    check_factor(scale)
    if output is not None:
        require_table_suffix(output := Path(output))
        will_write(output)
    if variants is None and not params and triton_launch.is_triton(program):
        variants = triton_launch.configurations(program) or None
    chosen = space.variants(
        params or {}, variants, [restrict] if isinstance(restrict, str) else restrict, samples, seed
    )
    options = Options(defines or {}, includes, fast_math, split_flags(flags))
    call = Call(program, kernel, grid, block, args, shared, variables or {}, options, keywords)
    template, hardware, model = Template(call, list(chosen[0]), seed), load_gpu(gpu), chosen_model(model)
    arguments = [*template.call.args, *template.call.keywords.values()]
    setting = Setting(devices.device(hardware), arguments, blocks, max_steps, tolerance)
    if setting.device.note:
        logging.getLogger("jaxmodel").warning(setting.device.note)

    with ExitStack() as stack:
        scratch = stack.enter_context(atomic(output)) if output else None
        kept = Checkpoints(work_folder(output), template.texts, setting, check and chosen[0]) if output else None
        outcomes = stack.enter_context(closing(_outcomes(template, chosen, setting, check, executor, kept, progress)))
        rows = []
        while batch := list(islice(outcomes, _BATCH)):
            rows += _rows(batch, hardware, model, warm, scale)
        if not any(row.get("seconds") for row in rows):
            raise InputError(f"no variant runs; for {described(chosen[0])}: {rows[0]['cannot_launch']}")
        table = _table(chosen, rows)
        if scratch:
            write_tables([_as_text(table) if scratch.suffix.lower() == ".csv" else table], scratch, scratch.suffix)
    return table


def described(variant: Variant) -> str:
    return " ".join(f"{name}={value}" for name, value in variant.items() if value is not None)


def _outcomes(
    template: Template,
    chosen: list[Variant],
    setting: Setting,
    check: bool,
    executor: Executor | None,
    kept: Checkpoints | None,
    progress: Callable[[int, int], object] | None,
) -> Generator[Outcome, None, None]:
    known: dict[int, Outcome] = {}
    calls: dict[int, Call] = {}
    for index, variant in enumerate(chosen):
        try:
            calls[index] = template.filled(variant)
        except InputError as error:
            known[index] = Outcome(cannot_launch=str(error))
    for index, call in calls.items() if check else ():
        try:
            setting = replace(setting, answers=reference(call, setting))
            break
        except InputError as error:
            known[index] = Outcome(cannot_launch=str(error))

    with trials(setting, len(chosen) - len(known), executor) as (submit, width):

        def start(index: int) -> tuple[tuple[int, bool], Future]:
            outcome = known.get(index) or (kept.load(calls[index]) if kept else None)
            return (index, outcome is None), finished(outcome) if outcome else submit(calls[index])

        # Compiling takes some variants far longer than others, so many are queued behind the one that is awaited.
        for (index, is_new), outcome in in_order(map(start, range(len(chosen))), lambda: width() ** 2):
            if kept and is_new:
                kept.save(calls[index], outcome)
            if progress:
                progress(index + 1, len(chosen))
            yield outcome


def _rows(outcomes: list[Outcome], gpu: Gpu, model: ModelLike, warm: bool, scale: float) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"cannot_launch": outcome.cannot_launch or None} for outcome in outcomes]
    ran = [(row, outcome, outcome.launch) for row, outcome in zip(rows, outcomes, strict=True) if outcome.launch]
    if not ran:
        return rows
    profile = profile_of_packed([(launch, outcome.profile) for _, outcome, launch in ran], warm)
    result = predict(scaled(profile, scale), gpu, model, warm)
    figures = np.column_stack([result.seconds, result.theoretical_occupancy, result.bottleneck, result.refusal])
    for (row, outcome, launch), (seconds, occupancy, bottleneck, refusal) in zip(ran, figures.tolist(), strict=True):
        row |= {"registers": launch.registers, "spill_bytes": outcome.spill_bytes, "shared_bytes": launch.shared_bytes}
        if refusal:
            row["cannot_launch"] = f"{REFUSALS[int(refusal)]} is too small"
        else:
            row |= {"seconds": seconds, "occupancy": occupancy, "wrong_result": outcome.wrong_result or None}
            row["bottleneck"] = sorted(result.time_shares)[int(bottleneck)]
    return rows


def _table(chosen: list[Variant], rows: list[dict[str, Any]]) -> pa.Table:
    working = (row for row in rows if row.get("seconds") and not row["wrong_result"])
    for rank, row in enumerate(sorted(working, key=lambda row: row["seconds"]), 1):
        row["rank"] = rank
    results = pa.Table.from_pylist(rows, _RESULTS)
    columns = {name: _column([variant[name] for variant in chosen]) for name in chosen[0]}
    return pa.table(
        columns | dict(zip(_RESULTS.names, results.columns, strict=True)), metadata={FORMAT_KEY: str(FORMAT)}
    )


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # mixed, or such as Triton's types
        return pa.array([None if value is None else str(value) for value in values])


def _as_text(table: pa.Table) -> pa.Table:
    """For a spreadsheet: values and compilers' messages are users' text."""
    columns = [
        pa.array([cell and csv_text(cell) for cell in column.to_pylist()], pa.string())
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)
