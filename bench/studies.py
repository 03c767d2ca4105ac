"""Sweeps, sensitivity and optimize against their targets.

python bench/studies.py [slopes] [optimum] [intervals] [--corpus FOLDER]
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole

RANGES = {
    "sms": "16:256",
    "l2.size": "2MiB:128MiB",
    "l1.size": "128KiB:512KiB",
    "l1.bandwidth": "32:512",
    "l2.bandwidth": "1000:12000",
    "dram.bandwidth": "0.5TB/s:10TB/s",
}
MIXES = {  # kernels, mm2, watts, and whether by the geometric mean
    "dense": (["gemm_tiled", "gemm_register_blocked", "conv2d_direct"], 700, 350, False),
    "streams": (["saxpy", "stencil_3d_7pt", "transpose_naive"], 600, 400, False),
    "irregular": (["bfs_frontier", "spmv_csr_scalar", "hash_probe"], 800, 300, True),
}


def slopes(applications, step=0.002):
    """How far each elasticity of a continuous key lies outside its two one-sided differences."""
    profile, gpu = jm.profile(applications), jm.gpu("h200")
    table = jm.sensitivity(profile, gpu, per_kernel=True, constants=True)
    rows = [row for row in table.to_pylist() if row["kernel"] is not None]
    assert all(row["elasticity"] is not None for row in rows)
    own, gaps = np.float64(jm.predict(profile, gpu).seconds), []
    for name, key in KEYS.items():
        if not is_whole(key) and gpu[name] and name in {row["key"] for row in rows}:
            sides = [
                np.log(np.float64(jm.predict(profile, gpu.set({name: np.array(gpu[name] * f)})).seconds) / own)
                / np.log(f)
                for f in (1 - step, 1 + step)
            ]
            slope = np.array([row["elasticity"] for row in rows if row["key"] == name])
            outside = np.maximum(np.min(sides, 0) - slope, slope - np.max(sides, 0)).clip(0)
            gaps.append((outside.max(), name, applications[outside.argmax()].name))
    print("furthest elasticity outside its one-sided differences: {:.4f} ({}, {})".format(*max(gaps)))


def optimum(applications):
    gpu, traces, ranges = jm.gpu("h200"), applications[0].parent, RANGES | {"clock": "0.8GHz:2.4GHz"}
    print(f"{'mix':12}{'mm2':>12}{'watts':>12}{'CPU s':>8}   time of optimize / best of a million designs")
    for name, (kernels, mm2, watts, geomean) in MIXES.items():
        profile = jm.scale([traces / kernel for kernel in kernels], 8)
        options = {"max_area": mm2, "max_power": watts, "geomean": geomean}
        start = time.process_time()
        (found,) = jm.optimize(profile, gpu, ranges, **options).to_pylist()
        seconds = time.process_time() - start
        best = jm.sweep(profile, gpu, ranges, samples=10**6, **options)["speedup"].to_numpy().max()
        used = f"{found['area']:5.0f} of {mm2}{found['watts']:5.0f} of {watts}"
        print(f"{name:12}{used}{seconds:8.1f}   {best / found['speedup']:.4f}", flush=True)


def intervals(applications):
    """How often the speed-up that our H200 shows between two set-ups falls inside `compare`'s interval."""
    with open(Path(__file__).parent / "measured/h200.csv", newline="") as file:
        rows = {(row["workload"], row["sms"], row["carveout"]): row for row in csv.DictReader(file)}
    profile, names = jm.profile(applications), [folder.name for folder in applications]

    def set_up(sms, carveout):
        cycles = np.array([float(rows[name, sms, carveout]["cycles"]) for name in names])
        mhz = rows[names[0], sms, carveout]["mhz"]
        return jm.gpu("h200").set({"sms": sms, "shared.carveout": carveout or 0, "clock": f"{mhz}MHz"}), cycles

    whole, own_cycles = set_up("132", "")
    for sms, carveout in sorted({key[1:] for key in rows} - {("132", "")}):
        gpu, cycles = set_up(sms, carveout)
        measured = own_cycles / whole["clock"] / (cycles / gpu["clock"])
        kernels = jm.compare(profile, whole, gpu).kernels
        low, speedup, high = (np.array([k[f"speedup{end}"] for k in kernels]) for end in ("_low", "", "_high"))
        print(
            f"132 SMs to {sms} {carveout}: mean error {abs(speedup / measured - 1).mean():.1%}, median half-width "
            f"{np.median(high / speedup - 1):.1%}, {np.mean((low <= measured) & (measured <= high)):.0%} inside"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (slopes, optimum, intervals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--corpus", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "corpus")
    arguments = parser.parse_args()
    folders = sorted(path for path in (arguments.corpus / "traces").iterdir() if not path.name.startswith("micro_"))
    for part in arguments.parts:
        parts[part](folders)
