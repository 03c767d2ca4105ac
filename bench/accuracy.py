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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gpus", nargs="*", default=list(fit_specs.BASES))
    parser.add_argument("--kernels", action="store_true")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    print("Mean absolute error in cycles, and the worst in brackets.")
    for gpu in arguments.gpus:
        report(gpu, arguments.quick, arguments.kernels)
