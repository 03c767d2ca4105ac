"""The measurements that specs are fitted to and judged by, each paired with the profile of its launch."""

import csv
import zlib
from collections import defaultdict
from math import prod
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.predict import chosen_model
from jaxmodel.model.predict import slopes as seconds_and_slopes

MEASURED = Path(__file__).parent / "measured"
SHARED = Path(__file__).parents[2] / "shared"

# Published rows that depend on register allocation, or on the replacement policy at a cache's very edge.
LOOSE = ("pub_sweep_36m", "pub_sweep_62m", "pub_chase_146k", "pub_chase_36m")
FFMA_CYCLES = {10: 9576, 20: 14781, 40: 25446}  # an H100 PCIe at 1,088 MHz, from sarchlab/mgpusim
HECBENCH_CODE = {"h100": "sm_90", "a100": "sm_80", "a10": "sm_86", "rtx3080": "sm_86"}
SAME_LAUNCH = 0.25  # how far a trace's thread instructions may be from the counter's


class Row(NamedTuple):
    gpu: str
    family: str
    case: str  # how the GPU was set up, in words
    program: str  # cross-validation leaves all its rows out together
    name: str
    profile: jm.Profile  # of the launch, and then of a baseline whose cycles are subtracted, if there is one
    settings: dict
    cycles: float
    counters: dict


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def profiles_by_folder(folders):
    """A profile for each folder that exists. They are made in one call, which uses every core."""
    folders = sorted({folder for folder in folders if folder.is_dir()})
    profile, indices = jm.profile(folders, warm=False) if folders else None, defaultdict(list)
    for index, kernel in enumerate(profile.kernels if folders else ()):
        source = Path(kernel.source)
        indices[next(folder for folder in (source, *source.parents) if folder in folders)].append(index)
    return {folder: profile.take(chosen) for folder, chosen in indices.items()}


def ours(gpu, table, traces):
    measured = read(table)
    profiles = profiles_by_folder(traces / row["workload"] for row in measured)
    for row in measured:
        name = row["workload"]
        settings = {"sms": row["sms"], "clock": f"{row['mhz']}MHz", "shared.carveout": row["carveout"] or 0}
        family = "micro" if name.startswith("micro_") else "applications"
        case = f"{row['sms']} SMs" + (", less L1" if row["carveout"] else "")
        if traces / name in profiles:
            yield Row(gpu, family, case, name, name, profiles[traces / name], settings, float(row["cycles"]), row)


def published():
    measured, traces = read(SHARED / "public/measured.csv"), SHARED / "public/traces"
    ffma = {trips: SHARED / f"samples/accelsim/v5_sm90_ffma_iters{trips}" for trips in FFMA_CYCLES}
    folders = [traces / row[column] for row in measured for column in ("workload", "baseline")]
    profiles = profiles_by_folder([*folders, *ffma.values()])
    for row in measured:
        name = row["workload"]
        family = "loose" if row["family"] == "fma_operands" or name in LOOSE else row["family"]
        both = joined([profiles[traces / name], profiles[traces / row["baseline"]]])
        settings = dict(setting.split("=") for setting in row["set"].split())
        settings["l2.cold_dirty"] = 0  # they were timed without a profiler
        yield Row(row["gpu"], family, "published", name, name, both, settings, float(row["cycles"]), row)
    for trips, cycles in FFMA_CYCLES.items():
        name, profile = f"ffma_{trips}", profiles[ffma[trips]]
        yield Row("h100pcie", "ffma", "real traces", "ffma", name, profile, {"clock": "1088MHz"}, cycles, {})


def is_set_aside(program):
    """A fifth of the HeCBench programs are never fitted, nor looked at while the model is changed."""
    return zlib.crc32(program.encode()) % 5 == 0


def hecbench(traces, unpaired=None):
    """`traces` holds sm_80, sm_86 and sm_90, and each a folder for each program. `unpaired` collects the core rows that
    have no trace of the launch that was measured, with the reason."""
    measured = read(SHARED / "programs/hecbench.csv")
    folders = [traces / HECBENCH_CODE[row["gpu"]] / row["program"] for row in measured]
    profiles = profiles_by_folder(folders)
    for row, folder in zip(measured, folders, strict=True):
        kernels = profiles[folder].kernels if folder in profiles else ()
        index = next((i for i, kernel in enumerate(kernels) if kernel.launch.name == row["symbol"]), None)
        reason = "no trace" if index is None else _how_it_differs(kernels[index], row)
        if not reason:
            family = "set aside" if is_set_aside(row["program"]) else "hecbench"
            case, name = "core" if row["core"] == "1" else "other", f"{row['program']} {row['symbol']}"
            cycles, settings = float(row["time_ns"]) * float(row["mhz"]) / 1e3, {"clock": f"{row['mhz']}MHz"}
            yield Row(
                row["gpu"], family, case, row["program"], name, profiles[folder].take([index]), settings, cycles, row
            )
        elif unpaired is not None and row["core"] == "1":
            unpaired.append((row, reason))


def _how_it_differs(kernel, row):
    for name in ("grid", "block"):
        if prod(map(int, row[name].split("x"))) != prod(getattr(kernel.launch, name)):
            return f"another {name}"
    if not row["thread_inst"]:  # some rows outside the core have a time and no counters
        return ""
    ratio = kernel.thread_instructions / float(row["thread_inst"])
    return "" if abs(ratio - 1) <= SAME_LAUNCH else f"{ratio:.2f} times the instructions"


def rows(traces=None, unpaired=None):
    """`traces` is a folder with `more` and `hecbench`: see docs/accuracy.md."""
    corpus = SHARED / "corpus"
    found = [row for gpu in ("h200", "h100") for row in ours(gpu, MEASURED / f"{gpu}.csv", corpus / "traces")]
    found += published()
    if traces:
        found += [*ours("h200", corpus / "more/h200.csv", traces / "more"), *hecbench(traces / "hecbench", unpaired)]
    return found


def joined(profiles):
    arrays = jax.tree.map(lambda *leaves: np.concatenate(leaves), *(profile.arrays for profile in profiles))
    return jm.Profile(arrays, tuple(kernel for profile in profiles for kernel in profile.kernels))


class Runs:
    """Some rows' launches and baselines, laid out so that one call of the model predicts each on its own GPU."""

    def __init__(self, rows):
        self.rows, self.profile = rows, joined([row.profile for row in rows])
        self.row = np.repeat(np.arange(len(rows)), [len(row.profile) for row in rows])
        self.first = np.searchsorted(self.row, np.arange(len(rows)))
        self.sign = np.where(np.isin(np.arange(len(self.row)), self.first), 1.0, -1.0)
        self.measured = np.array([row.cycles for row in rows])
        self.settings = np.full((len(rows), len(KEYS)), np.nan)
        for settings, row in zip(self.settings, rows, strict=True):
            gpu = jm.gpu(row.gpu).set(row.settings)
            settings[[*map(list(KEYS).index, row.settings)]] = [gpu[key] for key in row.settings]

    def values(self, gpus):
        """[rows, keys] from GPUs by name, with each row's own settings."""
        by_name = {name: list(gpu.parameters.values()) for name, gpu in gpus.items()}
        return np.where(np.isnan(self.settings), [by_name[row.gpu] for row in self.rows], self.settings)

    def predict(self, gpus, model="default"):
        """The prediction of every run, and log(predicted / measured) of every row."""
        each = jm.Gpu(dict(zip(KEYS, self.values(gpus)[self.row].T, strict=True)))
        prediction = jax.device_get(jm.predict(self.profile, each, model))
        return prediction, np.log(self._net(prediction.cycles) / self.measured)

    def linearize(self, values):
        """log(predicted / measured) of every row, and its slopes [rows, keys] to the logarithms of `values`."""
        each, model = values[self.row], chosen_model("default")
        seconds, slopes = seconds_and_slopes(
            self.profile.arrays, jm.Gpu(dict(zip(KEYS, each.T, strict=True))), model, False
        )
        cycles = seconds * each[:, list(KEYS).index("clock")]
        net = self._net(cycles)
        slopes = np.add.reduceat((self.sign * cycles)[:, None] * np.nan_to_num(slopes) * each, self.first)
        return np.log(net / self.measured), slopes / net[:, None] * np.isnan(self.settings)

    def _net(self, cycles):
        return np.maximum(np.add.reduceat(self.sign * cycles, self.first), 1)
