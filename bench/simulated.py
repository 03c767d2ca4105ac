"""How closely each model follows Accel-Sim, given the same gpgpusim.config.

python bench/simulated.py [--kernels] [--fit] [--shared FOLDER]
"""

import argparse
import csv
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import jaxmodel as jm
from jaxmodel.hardware.configs.accelsim_quirks import FITTED, USABLE
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.default import Model
from jaxmodel.model.predict import slopes as seconds_and_slopes

MODELS = ("default", "gcom", "ppt-gpu")
ROW = "{:20}{:14.1%}{:15.1%}{:16.1%}"
PULL = 0.14


class Runs:
    """Accel-Sim's runs, each with its kernel and the GPU of its config."""

    def __init__(self, shared):
        folder = shared / "corpus" / "simulated"
        with (folder / "results.csv").open() as file:
            self.rows = [row for row in csv.DictReader(file) if (folder / "traces" / row["workload"]).is_dir()]
        workloads = sorted({row["workload"] for row in self.rows})
        profile = jm.profile([folder / "traces" / name for name in workloads])
        self.profile = profile.take([workloads.index(row["workload"]) for row in self.rows])
        self.gpus = {design: configured(shared, design) for design in self.column("design")}
        self.cycles = self.column("cycles").astype(float)
        self.is_stock = self.column("design") == "stock"
        self.is_micro = np.char.startswith(self.column("workload"), "micro_")
        stock = {row["workload"]: index for index, row in enumerate(self.rows) if row["design"] == "stock"}
        self.stock = np.array([stock[name] for name in self.column("workload")])

    def column(self, name):
        return np.array([row[name] for row in self.rows])

    def values(self):
        """[runs, keys]"""
        return np.float32([list(self.gpus[design].parameters.values()) for design in self.column("design")])

    def predict(self, model="default"):
        gpu = self.gpus["stock"].set(dict(zip(KEYS, self.values().T, strict=True)))
        return np.float64(jm.predict(self.profile, gpu, model=model).cycles)

    def errors(self, cycles):
        """Means: on the applications, on the micro kernels, and in the ratio of a changed design to stock."""
        ratio = cycles / self.cycles
        change = ratio / ratio[self.stock]
        groups = ratio[self.is_stock & ~self.is_micro], ratio[self.is_stock & self.is_micro], change[~self.is_stock]
        return [np.nanmean(abs(group - 1)) for group in groups]


def configured(shared, design):
    with tempfile.TemporaryDirectory() as scratch:
        for file in (shared / "samples" / "configs" / "SM75_RTX2060").iterdir():
            shutil.copyfile(file, Path(scratch) / file.name)
        with (Path(scratch) / "gpgpusim.config").open("a") as config:
            config.write("" if design == "stock" else f"\n{design}\n")
        return jm.gpu(scratch)


def fit(runs, folds=4):
    """Least absolute error of the stock runs, and of each changed run relative to its stock one.

    It starts from the keys' defaults, with a weak pull back to them. Each fold leaves out whole workloads.
    """
    values, keys = np.float64(runs.values()), [KEYS[name] for name in (*FITTED, *USABLE)]
    columns, clock = [list(KEYS).index(key.name) for key in keys], values[:, list(KEYS).index("clock")]
    whole = np.array([values[0, i] / USABLE.get(key.name, values[0, i]) for key, i in zip(keys, columns, strict=True)])
    start = np.array([1 if key.name in USABLE else key.default for key in keys])
    bounds = np.log(np.array([[1e-3 * key.default + key.low, key.high] for key in keys]).T / (start * whole))

    @lru_cache(1)
    def errors_and_slopes(*x):
        values[:, columns] = whole * start * np.exp(x)
        gpus = jm.Gpu(dict(zip(KEYS, values.T, strict=True)))
        seconds, slopes = seconds_and_slopes(runs.profile.arrays, gpus, Model(), False)
        return np.log(seconds * clock / runs.cycles), (slopes * values)[:, columns]

    def solve(chosen):
        # A run that no value can bring within a factor of 2 shows a quirk that the model has no key for.
        weights = chosen * np.where(runs.is_micro, 0.4, 1) * (abs(np.log(runs.predict() / runs.cycles)) < 0.7)
        identity = np.eye(len(weights))
        mix = weights[:, None] * (identity - identity[runs.stock] * ~runs.is_stock[:, None])
        x = least_squares(
            lambda x: np.r_[mix @ errors_and_slopes(*x)[0], PULL * x],
            np.zeros(len(keys)),
            lambda x: np.r_[mix @ errors_and_slopes(*x)[1], PULL * np.eye(len(keys))],
            bounds,
            loss="soft_l1",
            f_scale=0.03,
            max_nfev=60,
        ).x
        return start * np.exp(x), runs.cycles * np.exp(errors_and_slopes(*x)[0])

    found, cycles = solve(np.ones(len(values)))
    print(*(f'    "{key.name}": {value:.3g},' for key, value in zip(keys, found, strict=True)), sep="\n")
    print(ROW.format("fitted", *runs.errors(cycles)))
    fold = np.unique(runs.column("workload"), return_inverse=True)[1] % folds
    print(ROW.format("held out", *runs.errors(np.choose(fold, [solve(fold != f)[1] for f in range(folds)]))))


def main(arguments):
    runs = Runs(arguments.shared)
    if arguments.fit:
        return fit(runs)
    launch = runs.gpus["stock"]["launch.latency"]
    own = np.array([float(text or "nan") for text in runs.column("gcom_cycles")]) + launch
    results = {model: runs.predict(model) for model in MODELS} | {"GCoM's own program": own}
    if arguments.kernels:
        for row, *predicted in zip(runs.rows, *results.values(), strict=True):
            errors = "".join(f"{cycles / float(row['cycles']) - 1:+8.0%}" for cycles in predicted)
            print(f"{row['workload']:28}{row['design'][:44]:45}{row['cycles']:>9}{errors}")
    print(f"{'mean error':20}{'applications':>14}{'micro kernels':>15}{'design changes':>16}")
    for name, cycles in results.items():
        print(ROW.format(name, *runs.errors(cycles)))
    print("The config reader's constants were fitted to these runs; --fit gives the error on workloads left out.")
    bfs = jm.profile(arguments.shared / "samples" / "accelsim" / "v3_sm80_bfs")
    with (arguments.shared / "corpus" / "simulated" / "results.csv").open() as file:
        simulated = [float(row["cycles"]) for row in csv.DictReader(file) if row["workload"] == "v3_sm80_bfs"]
    error = abs(np.float64(jm.predict(bfs, runs.gpus["stock"], warm=True).cycles) / simulated - 1).mean()
    print(f"Rodinia BFS, a real trace that no fit saw ({len(bfs)} launches, --warm): {error:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", action="store_true", help="list every run's errors")
    parser.add_argument("--fit", action="store_true", help="fit the reader's FITTED and USABLE values, and print them")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    main(parser.parse_args())
