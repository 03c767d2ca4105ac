"""The shipped specs against real hardware: the tables of docs/accuracy.md.

python bench/accuracy.py [--kernels] [--quick] [GPU...]

--kernels lists each kernel's error; --quick leaves out cross-validation and the published models.
"""

import argparse
from collections import defaultdict

import evidence
import fit_specs
import numpy as np

import jaxmodel as jm


def summary(errors):
    return f"{np.mean(np.abs(errors)):.1%} ({np.max(np.abs(errors)):.0%})" if len(errors) else ""


def report(name, quick, kernels):
    rows = [row for row in evidence.rows() if row.gpu == name]
    columns = {"default": np.expm1(evidence.log_errors(rows)(jm.gpu(name)))}
    if not quick:
        _, fitted, held_out = fit_specs.fit(name, fit_specs.FOLDS)
        left_out = {(row.trace, row.case, row.cycles): np.expm1(e) for row, e in zip(fitted, held_out, strict=True)}
        # A row that is never fitted is already a fair test.
        pairs = zip(rows, columns["default"], strict=True)
        columns["cross-validated"] = np.array([left_out.get((r.trace, r.case, r.cycles), e) for r, e in pairs])
        columns |= {model: np.expm1(evidence.log_errors(rows, model)(jm.gpu(name))) for model in ("gcom", "ppt-gpu")}

    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[f"{row.family}, {row.case}"].append(index)
        if row.case == "published" and row.family != "loose":
            groups["all but loose, published"].append(index)
    print(f"\n| {name} | rows | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 2)}")
    for label, chosen in sorted(groups.items()):
        print(f"| {label} | {len(chosen)} | {' | '.join(summary(errors[chosen]) for errors in columns.values())} |")

    by_kernel = defaultdict(list)
    for row, error in zip(rows, columns["default"], strict=True):
        by_kernel[row.trace.name].append(f"{row.case} {error:+6.1%}")
    for kernel, errors in by_kernel.items() if kernels else ():
        print(f"{kernel:30}", " | ".join(errors))


def stalls():
    """How the stalls divide between compute, memory and barriers, against Nsight Compute's reasons on the H200."""
    reasons = {
        "compute": ("wait", "branch_resolving", "math_pipe_throttle", "dispatch_stall"),
        "memory": ("long_scoreboard", "short_scoreboard", "lg_throttle", "mio_throttle", "drain"),
        "sync": ("barrier",),
    }
    names = sorted({row.trace.name for row in evidence.ours("h200")})
    table = dict(zip(names, evidence.read(evidence.MEASURED / "h200-ncu.csv")[1:], strict=True))
    names = [name for name in names if not name.startswith("micro_")]
    column = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
    measured = [
        [sum(float(table[n][column.format(r)].replace(",", "")) for r in part) for n in names]
        for part in reasons.values()
    ]
    stack = jm.predict(jm.profile([evidence.SHARED / "corpus/traces" / n for n in names]), jm.gpu("h200")).cycle_stack
    predicted = [sum(cycles for part, cycles in stack.items() if part.startswith(kind)) for kind in reasons]
    measured, predicted = (np.array(parts) / np.sum(parts, axis=0) for parts in (measured, predicted))
    gaps = ", ".join(
        f"{k} {100 * gap:.1f}" for k, gap in zip(reasons, np.abs(measured - predicted).mean(axis=1), strict=True)
    )
    same = np.sum(measured.argmax(axis=0) == predicted.argmax(axis=0))
    print(f"\nShares of the stalls, mean gap in points: {gaps}. The largest is the same on {same} of {len(names)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gpus", nargs="*", default=list(fit_specs.BASES))
    parser.add_argument("--kernels", action="store_true")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    print("Mean absolute error in cycles, and the worst in brackets.")
    for gpu in arguments.gpus:
        report(gpu, arguments.quick, arguments.kernels)
    if "h200" in arguments.gpus:
        stalls()
