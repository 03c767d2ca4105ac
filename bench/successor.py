"""The study of docs/successor.md: rewrites that page's tables and its figure.

python bench/successor.py [TRACES]

TRACES is the folder of the corpus's traces.
"""

import re
import sys
from pathlib import Path

import numpy as np

import jaxmodel as jm
from jaxmodel.hardware.area import with_area
from jaxmodel.hardware.keys import KEYS
from jaxmodel.text import quantity

PAGE = Path(__file__).resolve().parents[1] / "docs/successor.md"
CHOSEN_ON = (
    *("gemm_register_blocked", "gemm_mma_pipelined", "gemm_fp64", "conv2d_direct", "attention_fused", "softmax_rows"),
    *("stencil_3d_7pt", "fft_shared", "spmv_csr_vector", "hash_probe"),
)
OTHERS = (
    *("gemm_tiled", "gemm_wmma", "saxpy", "layer_norm", "kmeans_assign", "lattice_boltzmann", "convolution_5x5"),
    *("nbody_tiled", "bfs_frontier", "embedding_gather"),
)
SCALE, AREA, WATTS = 64, 814, 700
H100 = jm.gpu("h100").set({"power.limit": WATTS})
RANGES = {
    "sms": (96, 256),
    "clock": ("1.2GHz", "x1"),
    "sm.max_warps": (32, 96),
    "sm.registers": ("x1", "x2"),
    "pipes.fp32.lanes": (64, 256),
    "pipes.fp64.lanes": (32, 128),
    "pipes.tensor.lanes": (1024, 4096),
    "l1.size": ("128KiB", "512KiB"),
    "l1.bandwidth": (64, 256),
    "l2.size": ("25MiB", "100MiB"),
    "l2.bandwidth": ("x0.5", "x2"),
    "dram.bandwidth": ("2TB/s", "8TB/s"),
}


def in_proportion(key, to, power=1.0):
    return lambda design: H100[key] * (design[to] / H100[to]) ** power


DERIVED = {
    "l1.latency": in_proportion("l1.latency", "l1.size", 0.25),
    "l2.latency": in_proportion("l2.latency", "l2.size", 0.25),
    "l2.slices": in_proportion("l2.slices", "l2.bandwidth"),
}


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def gains(comparison):
    """Geometric means over the kernels: the speed-up, its interval, and the gain in energy."""
    speedup, low, high, energy = (
        np.exp(np.mean([np.log(kernel[name]) for kernel in comparison.kernels]))
        for name in ("speedup", "speedup_low", "speedup_high", "energy_gain")
    )
    slowest = min(kernel["speedup"] for kernel in comparison.kernels)
    return f"{speedup:.2f}", f"{low:.2f} to {high:.2f}", f"{slowest:.2f}", f"{1 / energy - 1:+.0%}"


def priced(gpu, changes):
    """With other prices of area, under which the H100 still has its own."""
    return gpu.set(changes).set({"area.scale": with_area(H100.set(changes), AREA, "")["area.scale"]})


def main(traces):
    small, others = (jm.profile([traces / name for name in names], warm=False) for names in (CHOSEN_ON, OTHERS))
    chosen_on = jm.scale(small, SCALE)
    found = jm.optimize(chosen_on, H100, RANGES, AREA, derive=DERIVED, geomean=True)
    best = jm.apply_design(H100, found)

    keys = [name for name in found.column_names if name in KEYS]
    design = [(f"`{key}`", *(quantity(gpu[key], KEYS[key].unit) for gpu in (H100, best))) for key in keys]
    design.append(("estimated area", *(f"{jm.area(gpu):.0f} mm2" for gpu in (H100, best))))
    hungrier = {"energy.scale": "x1.2", "energy.dram": "x1.2"}
    only_dram = {"dram.bandwidth": H100["dram.bandwidth"]}
    checks = {
        "the ten kernels that it was chosen on": (chosen_on, H100, best),
        "ten other kernels": (jm.scale(others, SCALE), H100, best),
        "the first ten as traced, without `--scale`": (small, H100, best),
        "if every event takes 20% more energy": (chosen_on, H100.set(hungrier), best.set(hungrier)),
        "with the H100's DRAM": (chosen_on, H100, best.set(only_dram)),
    }
    comparisons = {name: jm.compare(*arguments) for name, arguments in checks.items()}
    prices = {"DRAM's pads": "area.dram_bandwidth", "SRAM in an SM": "area.sram", "L2": "area.l2"}
    tables = [
        table(("key", "H100", "successor"), design),
        table(
            ("on", "speed-up", "likely", "least", "energy"),
            [(name, *gains(comparison)) for name, comparison in comparisons.items()],
        ),
        table(
            ("if this takes twice the area", "the successor takes"),
            [(name, f"{jm.area(priced(best, {key: 'x2'})):.0f} mm2") for name, key in prices.items()],
        ),
    ]
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"(?m)^\|.*(\n\|.*)+", lambda _: tables.pop(0), text), encoding="utf-8")
    first = next(iter(comparisons.values()))
    jm.plot_comparison(first, PAGE.parent / "images/successor.png", title="The H100 (upper bars) and its successor")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/corpus/traces")
