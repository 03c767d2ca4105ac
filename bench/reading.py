"""How fast traces are read, without profiling them: CPU seconds on one core, beside the `xz` yardstick.

python bench/reading.py [CORPUS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import generate
from speed import apart

import jaxmodel as jm

TWINS = ("gemm_tiled", "saxpy", "hash_probe")


def read(paths):
    """CPU seconds and warp instructions."""
    list(jm.open_traces("example:bfs_frontier")[0].chunks())  # imports and compiling are not reading
    start = time.process_time()
    steps = sum(len(chunk.steps) for trace in jm.open_traces(paths) for chunk in trace.chunks())
    return time.process_time() - start, steps


def yardstick(files):
    before = os.times()
    subprocess.run(["xz", "-T1", "-dc", *files], stdout=subprocess.DEVNULL, check=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def row(name, folders):
    (seconds, steps), peak = apart(read, folders)
    files = [file for folder in folders for file in folder.iterdir()]
    packed = [file for file in files if file.suffix == ".xz"]
    xz = f"{yardstick(packed):.2f}" if packed else "-"
    size = sum(file.stat().st_size for file in files) / 1e6
    print(f"{name:28}{size:9.2f}{steps:14,}{seconds:8.2f}{xz:>8}{steps / seconds / 1e6:8.1f}{peak >> 20:9}", flush=True)


def main(corpus):
    traces = corpus / "traces"
    applications = sorted(folder for folder in traces.iterdir() if not folder.name.startswith("micro_"))
    print(f"{'':28}{'MB':>9}{'instructions':>14}{'CPU s':>8}{'xz s':>8}{'M/s':>8}{'peak MB':>9}")
    row(f"{len(applications)} applications", applications)
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        for name in TWINS:
            file = traces / name / "kernel-1.traceg.xz"
            row(name, [traces / name])
            row("  raw", [apart(generate.raw_twin, scratch / f"raw_{name}", file)[0]])
            row("  every address listed", [apart(generate.listed_twin, scratch / f"listed_{name}", file)[0]])
            row("  converted", [apart(jm.convert, traces / name, scratch / f"converted_{name}")[0]])
        for make in (generate.one_long_warp, generate.different_paths, generate.huge_footprint, generate.many_launches):
            row(make.__name__.replace("_", " "), [apart(make, scratch / make.__name__)[0]])
        row("  converted", [apart(jm.convert, scratch / "many_launches", scratch / "converted")[0]])


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2] / "shared" / "corpus")
