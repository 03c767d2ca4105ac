"""Times the commands as users run them, beside the yardsticks of the same run: the table of docs/speed.md.

python bench/speed.py [start] [corpus] [each] [twins] [many] [large] [studies] [--scratch FOLDER]

With no name, all of them. Needs Linux, xz, and ../shared/corpus. Generated traces stay in FOLDER, if one is given.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import generate
from evidence import SHARED

CORPUS = SHARED / "corpus/traces"
APPLICATIONS = sorted(path for path in CORPUS.glob("*") if not path.name.startswith("micro_"))
JAXMODEL = [sys.executable, "-m", "jaxmodel"]
SIX_KEYS = "sms=16:256 l2.size=4MiB:128MiB l1.size=64KiB:512KiB clock=1GHz:3GHz dram.bandwidth=0.5TB/s:8TB/s"
SIX_KEYS += " l2.bandwidth=1000:10000"


def resident_bytes(session):
    """Of all the processes of a session together."""
    total = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            total += int(fields[21]) * os.sysconf("SC_PAGE_SIZE") * (int(fields[3]) == session)
    return total


def run(*command, cache_folder=None, cores=None):
    """Wall seconds and peak bytes. The cache is empty unless one is given."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"JAXMODEL_CACHE": str(cache_folder or empty)}
        pinned = ["taskset", "-c", f"0-{cores - 1}"] if cores else []
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [*pinned, *map(str, command)], env=environment, stdout=subprocess.DEVNULL, start_new_session=True
        )
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02 if time.perf_counter() - start < 2 else 0.2)
        if process.returncode:
            sys.exit(f"failed: {command}")
        return time.perf_counter() - start, peak


def predict(*traces, **options):
    return run(*JAXMODEL, "predict", *traces, "--gpu", "h200", "--json", **options)


@cache
def xz(*folders):
    return run("xz", "-T1", "-dc", *(file for folder in folders for file in sorted(folder.glob("*.xz"))))[0]


def row(label, result, note=""):
    print(f"| {label} | {result[0]:.2f} | {result[1] / 1e9:.2f} | {note} |", flush=True)


def made(name, writer, *arguments):
    folder = SCRATCH / name
    return folder if any(folder.glob("kernelslist*")) else writer(folder, *arguments)


def start(cached):
    jax = min(run(sys.executable, "-c", "import jax") for _ in range(5))
    row("`import jax`", jax)
    row("`--help`", min(run(*JAXMODEL, "--help") for _ in range(3)))
    row("`predict example:gemm_tiled`, first run", predict("example:gemm_tiled", cache_folder=cached))
    again = min(predict("example:gemm_tiled", "--set", f"sms={n}", cache_folder=cached) for n in range(60, 65))
    row("the same, cached, with a new `--set`", again, f"{again[0] / jax[0]:.1f} x `import jax`")


def corpus(cached):
    yardstick = xz(*APPLICATIONS)
    row("`xz -T1 -dc` of the 48 applications: the yardstick", (yardstick, 0))
    for cores in sorted({1, len(os.sched_getaffinity(0))}):
        cold = predict(*APPLICATIONS, cores=cores)
        row(f"`predict`, 48 applications, cold, {cores} core(s)", cold, f"{cold[0] / yardstick:.1f} x yardstick")
    script = f"import jaxmodel as jm; jm.predict(jm.profile({[*map(str, APPLICATIONS)]}), jm.gpu('h200'))"
    cold = run(sys.executable, "-c", script, cache_folder=cached)
    row("the same through Python", cold, f"{cold[0] / yardstick:.1f} x yardstick")
    row("`predict`, 48 applications, cached", predict(*APPLICATIONS, cache_folder=cached))


def profiling_seconds(trace):
    """In this process, so that start-up is left out."""
    import jaxmodel as jm

    with tempfile.TemporaryDirectory() as empty:
        os.environ["JAXMODEL_CACHE"] = empty
        jm.profile("example:saxpy")
        start = time.perf_counter()
        profile = jm.profile(trace)
        return time.perf_counter() - start, profile


def each(cached):
    rates = []
    for trace in APPLICATIONS:
        seconds, profile = profiling_seconds(trace)
        work = profile.kernels[0].warp_instructions + profile.arrays.demand.lines.sum()
        rates.append((work / seconds, seconds, trace.name))
    for rate, seconds, name in sorted(rates)[:3]:
        row(
            f"profiling `{name}`, among the slowest",
            (seconds, 0),
            f"{rate / 1e6:.1f} M instructions and lines a second",
        )


def twins(cached):
    for name in ("gemm_tiled", "hash_probe", "stencil_2d_5pt"):
        grouped = profiling_seconds(CORPUS / name)[0]
        for kind, writer in (("raw", generate.raw_twin), ("32 addresses a line", generate.listed_twin)):
            twin = made(f"{name}-{writer.__name__}", writer, CORPUS / name / "kernel-1.traceg.xz")
            seconds = profiling_seconds(twin)[0]
            row(f"profiling `{name}`, {kind}", (seconds, 0), f"{seconds / grouped:.1f} x grouped")


def many(cached):
    folder = made("many", generate.many_launches, 10_000)
    row(
        "`predict`, 10,000 launches, cold", predict(folder, cache_folder=cached), f"their yardstick: {xz(folder):.2f} s"
    )
    row("the same, cached", predict(folder, cache_folder=cached))


def large(cached):
    for label, writer, size in (
        ("100 million warp instructions", generate.many_instructions, 10**8),
        ("a billion warp instructions", generate.many_instructions, 10**9),
        ("a footprint of 400 MiB", generate.huge_footprint, 400 << 20),
        ("a footprint of 4 GiB", generate.huge_footprint, 4 << 30),
        ("one warp of ten million instructions", generate.one_long_warp, 10**7),
        ("20,000 warps, all on different paths", generate.different_paths, 20_000),
    ):
        row(f"`predict`, {label}", predict(made(f"{writer.__name__}-{size}", writer, size)))


def studies(cached):
    def twice(label, *command, pairs=0):
        for when in ("first run", "again"):
            with tempfile.TemporaryDirectory() as folder:
                arguments = [str(part).replace("OUT", folder) for part in command]
                result = run(*JAXMODEL, *arguments, "--gpu", "h200", cache_folder=cached)
            row(f"{label}, {when}", result, f"{pairs / result[0]:,.0f} pairs a second" * bool(pairs))

    vary = [part for key in SIX_KEYS.split() for part in ("--vary", key)]
    predict(*APPLICATIONS, "example:gemm_tiled", cache_folder=cached)
    for designs, traces in ((10**6, ["example:gemm_tiled"]), (10**7, ["example:gemm_tiled"]), (10**5, APPLICATIONS)):
        label = f"`sweep`, {designs:,} designs x {len(traces)} kernel(s)"
        twice(label, "sweep", *traces, *vary, "--samples", designs, "-o", "OUT/s.parquet", pairs=designs * len(traces))
    twice("`sensitivity`, 48 applications", "sensitivity", *APPLICATIONS, "--json")
    twice("`optimize`, 48 applications", "optimize", *APPLICATIONS, *vary, "--max-area", 600, "--json")
    twice("`cache`, 48 applications", "cache", *APPLICATIONS, "--json")
    twice("`report`, 48 applications", "report", *APPLICATIONS, "-o", "OUT/page.html")
    measured = ["--measured", Path(__file__).parent / "measured/h200.csv"]
    twice("`validate`, 48 applications", "validate", *APPLICATIONS, *measured, "--json")
    twice("`calibrate`, 48 applications", "calibrate", *APPLICATIONS, *measured, "-o", "OUT/spec.toml", "--json")


PARTS = {part.__name__: part for part in (start, corpus, each, twins, many, large, studies)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--scratch", type=Path)
    arguments = parser.parse_args()
    print("| what | seconds | peak GB | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        SCRATCH = arguments.scratch or Path(temporary)
        for name in arguments.parts:
            PARTS[name](Path(temporary) / "cache")
