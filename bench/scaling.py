"""`--scale 8` against really tracing a problem eight times as large.

python bench/scaling.py [--only REGEX] [--keep FOLDER]

Each problem grows as its users would grow it: a matrix or an image in both directions, a batch in its count. A block's
own work stays the same. `--keep` holds the traces for the next run.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
from tracing import traced

import jaxmodel as jm

FACTOR = 8
DESIGNS = {
    "h100": jm.gpu("h100"),
    "rtx3070": jm.gpu("rtx3070"),
    "h100, doubled": jm.gpu("h100").set(dict.fromkeys(("sms", "l2.size", "l2.bandwidth", "dram.bandwidth"), "x2")),
}


def problems(x, y):
    """Launches as in launches.txt, `x` times as wide and `y` times as high as the smallest."""
    n, points = x * y, 12800 * x * y
    cells = _floats(9 * 384 * x * 192 * y, 2)
    return [
        f"linear_algebra saxpy {2048 * n} 256 0 2 {_floats(2**19 * n, 2)} {2**19 * n}",
        f"linear_algebra gemm_tiled {8 * x},{8 * y} 32,32 0 {_product(256 * y, 256 * x, 64)}",
        f"linear_algebra gemm_naive {12 * x},{12 * y} 16,16 0 {_product(192 * y, 192 * x, 64)}",
        f"linear_algebra gemm_wmma {8 * x},{8 * y} 128 0 {_product(512 * y, 512 * x, 256, 'half')}",
        f"linear_algebra gemv_warp_per_row {256 * n} 128 0 {_floats(2**20 * n)} {_floats(2**13, 2)} 256",
        f"primitives reduce_shared_tree {512 * n} 256 1024 {_floats(2**18 * n)} {_floats(512 * n)}",
        f"stencils convolution_5x5 {32 * x},{24 * y} 16,16 0 {_floats(516 * 388 * n, 2)} {512 * x}",
        f"stencils lattice_boltzmann {2 * x},{192 * y} 192 0 {cells} 1.7 {384 * x} {192 * y}",
        f"learning softmax_rows {128 * n} 128 0 {_floats(2**19 * n, 2)} 4096",
        f"learning kmeans_assign {40 * n} 320 2048 {_floats(16 * points, 2)} zeros:int:{points} {points} 16",
    ]


def _floats(count, arrays=1):
    return " ".join([f"zeros:float:{count}"] * arrays)


def _product(rows, columns, depth, kind="float"):
    return f"zeros:{kind}:{rows}x{depth} zeros:{kind}:{depth}x{columns} zeros:float:{rows}x{columns} {columns} {depth}"


def profile_of(line, folder):
    if not folder.exists():
        jm.convert([traced(line, blocks="all")[0]], folder)
    return jm.profile(folder, warm=False)


def main(folder, only):
    print(f"{'time, scaled / traced - 1':26}", *(f"{name:>15}" for name in DESIGNS), f"{'DRAM':>8}{'joules':>8}")
    errors = []
    for traced_size, full_size in zip(problems(1, 1), problems(2, 4), strict=True):
        if re.search(only, name := traced_size.split()[1]):
            small, large = profile_of(traced_size, folder / name), profile_of(full_size, folder / f"{name}-large")
            both = [[jm.predict(each, gpu) for each in (jm.scale(small, FACTOR), large)] for gpu in DESIGNS.values()]
            errors.append([float(ours.seconds[0] / theirs.seconds[0]) - 1 for ours, theirs in both])
            others = [
                float(getattr(both[0][0], n)[0] / getattr(both[0][1], n)[0]) - 1
                for n in ("dram_read_sectors", "joules")
            ]
            print(f"{name:26}", *(f"{error:+15.1%}" for error in errors[-1]), *(f"{error:+7.0%}" for error in others))
    for label, figures in ("mean", np.abs(errors).mean(axis=0)), ("worst", np.abs(errors).max(axis=0)):
        print(f"{label:26}", *(f"{figure:15.1%}" for figure in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.only)
