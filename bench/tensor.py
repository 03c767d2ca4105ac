"""Scores traces of fast.cu's matrix products against their published rates: python bench/tensor.py FOLDER [MHZ].

FOLDER holds a trace of each step at N = 4096, in a folder named by its number, as from `jaxmodel run -o`.
The rates were published without a clock, so all steps get one.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import jaxmodel as jm

RATES = Path(__file__).resolve().parents[2] / "shared/programs/tensor/kernels.csv"
OPERATIONS = 2 * 4096**3


def main(folder: str, megahertz: str = "1700") -> None:
    with RATES.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["origin"] == "D"]
    steps = {int(row["kernel"].split()[0]): row for row in rows}
    gpu, errors = jm.gpu("h100").set({"clock": f"{megahertz}MHz"}), []
    print("| step | measured TFLOPS | predicted | error in time | bottleneck |\n|---|---|---|---|---|")
    for trace in sorted(Path(folder).iterdir(), key=lambda path: int(path.name)):
        row, (kernel,) = steps[int(trace.name)], jm.summarize(trace, gpu).kernels
        rate = OPERATIONS / kernel["seconds"] / 1e12
        errors.append(float(row["value"]) / rate - 1)
        print(f"| {row['kernel']} | {row['value']} | {rate:.0f} | {errors[-1]:+.0%} | `{kernel['bottleneck']}` |")
    print(f"\nMean error: {np.abs(errors).mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
