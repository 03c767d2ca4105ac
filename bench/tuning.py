"""Scores a ranking of `jaxmodel tune` against measured variants.

python bench/tuning.py RANKING.csv MEASURED.csv.xz

MEASURED has a column for each parameter, and `median_ms`: see ../shared/programs/tuning.
"""

import csv
import lzma
import sys

import numpy as np
from scipy.stats import spearmanr

PICKS = 5


def main(ranking, measurements):
    with lzma.open(measurements, "rt") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if not name.endswith("_ms")]
    times = {tuple(row[name] for name in names): float(row["median_ms"]) / 1e3 for row in rows}
    with open(ranking) as file:
        variants = list(csv.DictReader(file))
    pairs = [(row["seconds"], times.get(tuple(row[name] for name in names))) for row in variants]
    predicted, measured = np.array([pair for pair in pairs if all(pair)], float).T
    loss = measured[np.argsort(predicted)[:PICKS]].min() / measured.min() - 1
    print(f"{len(measured)} of {len(variants)} variants ran and were measured")
    print(f"Spearman's correlation: {spearmanr(predicted, measured).statistic:.3f}")
    print(f"the best of the first {PICKS} is {loss:.1%} slower than the best")
    print(f"mean error: {np.abs(predicted / measured - 1).mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
