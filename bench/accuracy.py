"""The shipped specs against real hardware: the tables of docs/accuracy.md.

python bench/accuracy.py [TRACES] [--kernels] [--quick]

TRACES holds the traces of the programs that the project cannot ship: see docs/accuracy.md. --kernels lists each
kernel's error; --quick leaves out cross-validation and the published models.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import evidence
import fit_specs
import numpy as np

import jaxmodel as jm
from jaxmodel.hardware.specs import shipped_gpu


def summary(log_errors):
    errors = np.abs(np.expm1(log_errors))
    return f"{np.mean(errors):.1%}, {np.median(errors):.1%} ({np.max(errors):.0%})"


def groups_of(rows):
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        if row.case != "published":
            groups[row.gpu, row.family, row.case].append(index)
        if row.case == "published":
            groups[row.gpu, "published", "loose" if row.family == "loose" else ""].append(index)
        if row.family in ("hecbench", "set aside"):
            groups["all", row.family, row.case].append(index)
    return dict(sorted(groups.items(), key=lambda group: (group[0][1], group[0][2], group[0][0])))


def print_errors(rows, columns):
    print("Absolute error in cycles: mean, median (worst).\n")
    print(f"| card | rows | set-up | count | beyond 2x | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 5)}")
    for labels, chosen in groups_of(rows).items():
        wild = np.sum(np.abs(columns["shipped"][chosen]) > np.log(2))
        print(
            f"| {' | '.join([*labels, str(len(chosen)), str(wild), *(summary(e[chosen]) for e in columns.values())])} |"
        )


def print_kernels(rows, log_errors):
    by_kernel = defaultdict(list)
    for row, error in zip(rows, np.expm1(log_errors), strict=True):
        by_kernel[row.name].append(f"{row.gpu} {row.case} {error:+.1%}")
    for kernel, errors in by_kernel.items():
        print(f"{kernel:50.50}", " | ".join(errors))


def print_speed_ups(rows, log_errors):
    """The error of the ratio between an application's time in one set-up of our H200 and on the whole card."""
    ours = [(row, error) for row, error in zip(rows, log_errors, strict=True) if row.family == "applications"]
    whole = {row.name: error for row, error in ours if row.case == "132 SMs"}
    print("\nSpeed-ups:", summary([error - whole[row.name] for row, error in ours if row.case != "132 SMs"]))


def print_intervals(rows, half_widths, columns):
    print()
    for family, column in (("applications", "held out"), ("hecbench", "held out"), ("set aside", "shipped")):
        chosen = np.array([row.family == family for row in rows])
        if chosen.any() and column in columns:
            inside = np.mean(np.abs(columns[column][chosen]) <= half_widths[chosen])
            median = np.sinh(np.median(half_widths[chosen]))
            print(f"Intervals, {family}: {inside:.0%} inside, median half-width {median:.1%}")
    hecbench = np.array([row.family == "hecbench" for row in rows])
    for model in ("gcom", "ppt-gpu") if hecbench.any() and "gcom" in columns else ():
        print(f"The half-width that {model} needs: {np.quantile(np.abs(columns[model][hecbench]), 0.8):.2f}")


def print_counters(rows, runs, prediction):
    """HeCBench's hit rates, in points, and its DRAM traffic where there is over a megabyte."""
    moved = 32 * (prediction.dram_read_sectors + prediction.dram_write_sectors)[runs.first]
    for card in evidence.HECBENCH_CODE:
        busy = [i for i, row in enumerate(rows) if row.gpu == card and float(row.counters.get("dram_bytes", 0)) > 1e6]
        if busy:
            l1, l2, dram = (
                np.array([float(rows[i].counters[name] or "nan") for i in busy])
                for name in ("l1_hit_pct", "l2_hit_pct", "dram_bytes")
            )
            l1_gap = np.nanmean(np.abs(100 * prediction.l1_hit_rate[runs.first][busy] - l1))
            l2_gap = np.nanmean(np.abs(100 * prediction.l2_hit_rate[runs.first][busy] - l2))
            print(
                f"Counters, {card}: L1 {l1_gap:.1f}, L2 {l2_gap:.1f}, DRAM {summary(np.log((moved[busy] + 1) / dram))}"
            )


def print_gv100(traces):
    """Whole programs with a warm L2, which no fit has seen."""
    table = evidence.read(evidence.SHARED / "programs/gv100.csv")
    gpu, errors = shipped_gpu("gv100").set({"clock": "1447MHz"}), defaultdict(list)
    for row in table:
        # A program with several rows has a folder for each, named by its label.
        named = [traces / row["label"].replace("/", ""), traces / row["program"]]
        only_row = sum(other["program"] == row["program"] for other in table) == 1
        if folder := next((path for path in named[: 1 + only_row] if path.is_dir()), None):
            cycles = float(jm.predict(folder, gpu, warm=True).cycles.sum())
            both = np.log(np.array([cycles, float(row["accelsim_cycles"])]) / float(row["hw_cycles"]))
            errors["micro kernels" if row["suite"] == "micro" else "programs"].append(both)
            print(f"{folder.name:40} {np.expm1(both[0]):+7.1%}   Accel-Sim {np.expm1(both[1]):+7.1%}", flush=True)
    for kind, both in errors.items():
        ours, theirs = np.transpose(both)
        print(f"GV100, {len(both)} {kind}: {summary(ours)}; Accel-Sim {summary(theirs)}")


def print_stalls(rows, runs, prediction):
    """How the stalls divide between compute, memory and barriers, against Nsight Compute's reasons on the H200."""
    reasons = {
        "compute": ("wait", "branch_resolving", "math_pipe_throttle", "dispatch_stall"),
        "memory": ("long_scoreboard", "short_scoreboard", "lg_throttle", "mio_throttle", "drain"),
        "sync": ("barrier",),
    }
    workloads = sorted({row["workload"] for row in evidence.read(evidence.MEASURED / "h200.csv")})
    table = dict(zip(workloads, evidence.read(evidence.MEASURED / "h200-ncu.csv")[1:], strict=True))
    chosen = {
        r.name: run
        for r, run in zip(rows, runs.first, strict=True)
        if (r.family, r.case) == ("applications", "132 SMs") and r.name in table
    }
    column = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
    measured = [
        [sum(float(table[name][column.format(reason)].replace(",", "")) for reason in part) for name in chosen]
        for part in reasons.values()
    ]
    stack = {part: cycles[[*chosen.values()]] for part, cycles in prediction.cycle_stack.items()}
    predicted = [sum(cycles for part, cycles in stack.items() if part.startswith(kind)) for kind in reasons]
    measured, predicted = (np.array(parts) / np.sum(parts, axis=0) for parts in (measured, predicted))
    gaps = ", ".join(
        f"{k} {100 * gap:.1f}" for k, gap in zip(reasons, np.abs(measured - predicted).mean(axis=1), strict=True)
    )
    same = np.sum(measured.argmax(axis=0) == predicted.argmax(axis=0))
    print(f"\nShares of the stalls, mean gap in points: {gaps}. The largest is the same on {same} of {len(chosen)}.")


def report(rows, quick, kernels):
    runs, gpus = evidence.Runs(rows), {name: shipped_gpu(name) for name in fit_specs.CARDS}
    prediction, errors = runs.predict(gpus)
    columns = {"shipped": errors}
    if not quick:
        columns["held out"] = fit_specs.held_out_errors(fit_specs.joint_fit(runs), fit_specs.folds_of(rows))
        columns |= {model: runs.predict(gpus, model)[1] for model in ("gcom", "ppt-gpu")}
    print_errors(rows, columns)
    print_speed_ups(rows, columns.get("held out", errors))
    print_intervals(rows, np.log(prediction.cycles_high / prediction.cycles)[runs.first], columns)
    print_counters(rows, runs, prediction)
    print_stalls(rows, runs, prediction)
    if kernels:
        print_kernels(rows, errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="?", type=Path)
    parser.add_argument("--kernels", action="store_true")
    parser.add_argument("--quick", action="store_true")
    arguments, unpaired = parser.parse_args(), []
    report(evidence.rows(arguments.traces, unpaired), arguments.quick, arguments.kernels)
    for (program, reason), count in Counter((row["program"], reason) for row, reason in unpaired).items():
        print(f"Not the launch that was measured: {count} of {program}, {reason}")
    if arguments.traces:
        print_gv100(arguments.traces / "gv100")
