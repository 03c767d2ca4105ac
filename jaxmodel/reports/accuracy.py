"""Validation and calibration, for the terminal."""

from collections import defaultdict

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.names import short_name
from jaxmodel.reports.terminal import line, table
from jaxmodel.study.calibrate.calibration import Calibration
from jaxmodel.study.calibrate.validation import Validation
from jaxmodel.study.launches import Record, largest
from jaxmodel.text import first_few, percent

MOST_NOTES = MOST_NAMED = 8


def conditions(kernel: Record) -> str:
    """How a measured launch differed from the spec, its clock aside."""
    settings = [f"{key}={format_value(KEYS[key], value)}" for key, value in kernel["settings"].items()]
    return " ".join(settings + ["warm"] * kernel["warm"])


def labels(kernels: list[Record]) -> list[str]:
    """The workload where that is one kernel; otherwise the kernel and its launch, after any workload."""
    sources = defaultdict(set)
    for kernel in kernels:
        sources[kernel["workload"]].add((kernel["source"], kernel["id"]))
    ids_tell = len({kernel["id"] for kernel in kernels}) > 1
    names = [kernel["short_name"] + f" #{kernel['id']}" * ids_tell for kernel in kernels]
    if len(sources) == 1:
        return names
    workloads = [kernel["workload"] for kernel in kernels]
    return [own if len(sources[own]) == 1 else f"{own}: {name}" for own, name in zip(workloads, names, strict=True)]


def pairing_notes(validation: Validation) -> list[str]:
    """How the card differs from the spec, and what was left out."""
    names = defaultdict(list)
    for kernel in validation.unpaired_traces:
        names["traces without a measurement"].append(kernel["short_name"])
    for row in validation.unpaired_measurements:
        what = f"left out as {row['reason']}" if row["reason"] else "measured launches without a trace"
        names[what].append(row["workload"] or short_name(row["name"]))
    notes = [f"{what}, {len(some):,}: {first_few(list(dict.fromkeys(some)), 10)}" for what, some in names.items()]
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = ["and more were left out; --json lists them all"]
    return validation.notes + notes


def totals(validation: Validation) -> str:
    worst = labels(validation.kernels)[np.abs(validation.column("error")).argmax()]
    return (
        f"{validation.gpu}, {len(validation.kernels):,} measured: mean error {percent(validation.mape, 1)}, "
        f"worst {percent(validation.worst, 1)} ({worst}), bias {percent(validation.bias, 1, '+')}"
    ) + ("" if validation.correlation is None else f", correlation {validation.correlation:.3f}")


def _coverage(validation: Validation) -> str:
    count = len(validation.kernels)
    return f"Within the likely range: {round(validation.coverage * count):,} of {count:,}. Four of five should be."


def _by_conditions(validation: Validation) -> list[RenderableType]:
    errors = defaultdict(list)
    for kernel in validation.kernels:
        errors[conditions(kernel)].append(abs(kernel["error"]))
    rows = [
        (name or "as the spec", f"{len(values):,}", percent(float(np.mean(values)), 1), percent(max(values), 1))
        for name, values in errors.items()
    ]
    return ["", table(["settings", ">launches", ">mean", ">worst"], rows)] if 1 < len(rows) <= 12 else []


def _counter_errors(validation: Validation) -> list[RenderableType]:
    rows = [
        (
            name,
            f"{errors['kernels']:,}",
            f"{100 * errors['error']:.1f} points" if name.endswith("_rate") else percent(errors["error"], 1),
        )
        for name, errors in validation.counter_errors.items()
    ]
    return ["", table(["counter", ">launches", ">mean error"], rows)] if rows else []


def validation_view(validation: Validation, top: int = 0) -> list[RenderableType]:
    """For the times and then for the watts: a row for each launch (only the `top` worst), and the totals."""
    times = _times_view(validation, top) if validation.kernels else []
    return [*times, *[""] * bool(times), *_watts_view(validation, top)] if validation.power else times


def _watts_view(validation: Validation, top: int) -> list[RenderableType]:
    names, errors = labels(validation.power), np.abs([row["watts_error"] for row in validation.power])
    rows = [
        (
            f"{names[index]} {conditions(row)}".rstrip(),
            *(f"{row[f'{side}_watts']:,.1f} W" for side in ("measured", "predicted")),
            percent(row["watts_error"], 1, "+"),
        )
        for index in largest(errors, top)
        for row in [validation.power[index]]
    ]
    total = f"{validation.gpu}, {len(errors):,} measured watts: mean error {percent(validation.watts_mape, 1)}, "
    total += f"worst {percent(errors.max(), 1)} ({names[errors.argmax()]})"
    return [table(["~kernel", ">measured", ">predicted", ">error"], rows), "", line(total, "bold")]


def _times_view(validation: Validation, top: int) -> list[RenderableType]:
    kernels, names = validation.kernels, labels(validation.kernels)
    shown = largest(np.abs(validation.column("error")), top)
    rates = [name for name in ("l1_hit_rate", "l2_hit_rate") if any(name in k["counters"] for k in kernels)]
    rows: list[tuple[str | Text, ...]] = [
        (
            f"{names[index]} {conditions(kernel)}".rstrip(),
            f"{kernel['measured_cycles']:,.0f}",
            f"{kernel['predicted_cycles']:,.0f}",
            line(percent(kernel["error"], 1, "+"), "red" if abs(kernel["error"]) > 0.25 else ""),
            *("/".join(map(percent, kernel["counters"].get(name, {}).values())) for name in rates),
            kernel["bottleneck"],
        )
        for index, kernel in ((index, kernels[index]) for index in shown)
    ]
    headers = ["~kernel", ">measured", ">predicted", ">error", *(f">{name[:2].upper()} hits" for name in rates)]
    remarks = ["Times are in cycles."] + ["Hit rates are measured/predicted."] * bool(rates)
    if len(shown) < len(kernels):
        remarks.append(f"These are the {len(shown)} worst; --top 0 lists all.")
    return [
        table([*headers, "bottleneck"], rows),
        line(" ".join(remarks), "dim"),
        *_by_conditions(validation),
        *_counter_errors(validation),
        "",
        line(totals(validation), "bold"),
        line(_coverage(validation)),
    ]


def calibration_view(calibration: Calibration) -> list[RenderableType]:
    after = calibration.after
    rows = [
        (
            p.key,
            *(format_value(KEYS[p.key], value, digits=4) for value in (p.start, p.value)),
            percent(p.value / p.start - 1 if p.start else None, 1, "+"),
            percent(p.uncertainty, 1),
        )
        for p in calibration.parameters
        if p.determined
    ]
    view: list[RenderableType] = [table(["key", ">start", ">fitted", ">change", ">uncertainty"], rows), ""] * bool(rows)
    if calibration.kept_start:
        fit = "fit of the times" if calibration.power else "fit"
        view += [line(f"The {fit} is no better than the start, which is kept: {calibration.kept_start}.", "bold"), ""]
    elif unsure := [p.key for p in calibration.parameters if not p.determined]:
        named = ", ".join(unsure) if len(unsure) <= MOST_NAMED else f"the other {len(unsure)} keys"
        view += [line(f"Not determined by these measurements, and left as they were: {named}."), ""]
    times = _fitted_times(calibration) if after.kernels else []
    if not (power := calibration.power):
        return [*view, *times]
    errors = (percent(power[name], 1) for name in ("mape_before", "mape", "cross_validated_mape"))
    watts = "Mean error of the watts: {} before, {} fitted, {} cross-validated.".format(*errors)
    kept = f" The power keys keep their start: {power['kept_start']}." if power["kept_start"] else ""
    return [*view, *times, line(watts + kept)]


def _fitted_times(calibration: Calibration) -> list[RenderableType]:
    after, view = calibration.after, list[RenderableType]()
    outliers = sorted(
        (
            (kernel["error"], name)
            for name, kernel in zip(labels(after.kernels), after.kernels, strict=True)
            if kernel["outlier"]
        ),
        key=lambda item: -abs(item[0]),
    )
    if outliers:
        named = first_few([f"{name} ({percent(error, 0, '+')})" for error, name in outliers], 10)
        view += [line(f"Outliers, which had little weight: {named}"), ""]
    errors = {"before": after.column("error_before"), "fitted": after.column("error")}
    if calibration.folds:
        errors["cross-validated"] = after.column("cross_validated_error")
    summary = [
        (name, *(percent(f(np.abs(values)), 1) for f in (np.mean, np.median, np.max)))
        for name, values in errors.items()
    ]
    advice = (
        f"On other kernels like these, expect the cross-validated error ({calibration.folds} folds)."
        if calibration.folds
        else "Nothing was left out to cross-validate, so the fitted error says little about other kernels."
    )
    if not calibration.kept_start and (calibration.cross_validated_mape or 0) >= calibration.before.mape:
        advice += " That is no better than the start's: the fit helps only the workloads that it saw."
    return [
        *view,
        table([f"error on {len(after.kernels):,} measured", ">mean", ">median", ">worst"], summary),
        "",
        line(advice),
    ]
