"""Times the commands as users run them, beside the yardsticks of the same run: the table of docs/speed.md.

python bench/speed.py [PART...] [--programs FOLDER] [--scratch FOLDER] [--launches N]

With no name, these, in a few minutes: start corpus programs scattered many sweep grad. The others take longer: each
twins large studies. Needs Linux, xz, and ../shared/corpus. `programs` needs --programs, a folder of converted traces,
and `scattered` needs the tracer. Generated traces stay in the scratch FOLDER, if one is given.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import generate
from evidence import SHARED

CORPUS = SHARED / "corpus/traces"
APPLICATIONS = sorted(path for path in CORPUS.glob("*") if not path.name.startswith("micro_"))
JAXMODEL = [sys.executable, "-m", "jaxmodel"]
SIX_KEYS = "sms=16:256 l2.size=4MiB:128MiB l1.size=64KiB:512KiB clock=1GHz:3GHz dram.bandwidth=0.5TB/s:8TB/s"
SIX_KEYS += " l2.bandwidth=1000:10000"
VARY = [part for key in SIX_KEYS.split() for part in ("--vary", key)]
ROW_A_THREAD = """__global__ void k(float* a, float* x, float* y) {
  int i = blockIdx.x * 256 + threadIdx.x;
  for (int j = 0; j < 4096; j++) y[i] += a[i * 4096 + j] * x[j];
}"""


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


def apart(function, *arguments):
    """In a new process, with an empty cache: its result, and that process's peak bytes."""
    with tempfile.TemporaryDirectory() as empty, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(exec, f"import os; os.environ['JAXMODEL_CACHE'] = {empty!r}").result()
        result = pool.submit(function, *arguments).result()
        return result, pool.submit(resource.getrusage, resource.RUSAGE_SELF).result().ru_maxrss * 1024


def row(label, result, note=""):
    print(f"| {label} | {result[0]:.2f} | {result[1] / 1e9:.2f} | {note} |", flush=True)


def made(name, writer, *arguments):
    folder = OPTIONS.scratch / name
    return folder if any(folder.glob("kernelslist*")) else writer(folder, *arguments)


def start(cached):
    jax = min(run(sys.executable, "-c", "import jax") for _ in range(5))
    row("`import jax`", jax)
    row("`--help`", min(run(*JAXMODEL, "--help") for _ in range(3)))
    row("`predict example:gemm_tiled`, first run", min(predict("example:gemm_tiled") for _ in range(3)))
    predict("example:gemm_tiled", cache_folder=cached)
    again = min(predict("example:gemm_tiled", "--set", f"sms={n}", cache_folder=cached) for n in range(60, 65))
    row("the same, cached, with a new `--set`", again, f"{again[0] / jax[0]:.1f} x `import jax`")


def corpus(cached):
    yardstick = xz(*APPLICATIONS)
    row("`xz -T1 -dc` of the 48 applications: the yardstick", (yardstick, 0))
    for cores in sorted({1, len(os.sched_getaffinity(0))}, reverse=True):
        cold = predict(*APPLICATIONS, cores=cores)
        row(f"`predict`, 48 applications, cold, {cores} core(s)", cold, f"{cold[0] / yardstick:.1f} x yardstick")
    script = f"import jaxmodel as jm; jm.predict(jm.profile({[*map(str, APPLICATIONS)]}), jm.gpu('h200'))"
    cold = run(sys.executable, "-c", script, cache_folder=cached)
    row("the same through Python", cold, f"{cold[0] / yardstick:.1f} x yardstick")
    row("`predict`, 48 applications, cached", predict(*APPLICATIONS, cache_folder=cached))


def profile_programs(folders):
    """CPU seconds and traced warp instructions, one launch after another. Repeats are read once, and count once."""
    import jaxmodel as jm

    start = time.process_time()
    traces = {trace.chunks: trace for folder in folders for trace in jm.open_traces(folder)}.values()
    kernels = [jm.profile(trace, warm=False).kernels[0] for trace in traces]
    return time.process_time() - start, sum(kernel.warp_instructions * kernel.sampled for kernel in kernels)


def programs(cached):
    folders = sorted(index.parent for folder in OPTIONS.programs for index in folder.rglob("launches.parquet"))
    if folders:
        (seconds, instructions), peak = apart(profile_programs, folders)
        label = f"profiling {len(folders)} converted programs, {instructions / 1e6:,.0f} million warp instructions"
        row(label + ", in CPU seconds", (seconds, peak), f"{instructions / seconds / 1e6:.1f} million a CPU second")


def profile_scattered():
    import jaxmodel as jm

    trace = jm.trace(ROW_A_THREAD, "k", 16, 256, ["ones:float32:4096x4096", "ones:float32:4096", "zeros:float32:4096"])
    start = time.process_time()
    jm.profile(trace)
    return time.process_time() - start


def scattered(cached):
    row("profiling a thread a row, 3 million warp instructions, cold, in CPU seconds", apart(profile_scattered))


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
    for distinct, kind in ((False, "of 400 kernels"), (True, "all distinct")):
        count = OPTIONS.launches
        folder = made(f"many-{count}-{distinct}", generate.many_launches, count, distinct)
        row(f"`predict`, {count:,} launches, {kind}, cold", predict(folder, cache_folder=cached))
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


def twice(cached, label, *command, pairs=0):
    for when in ("first run", "again"):
        with tempfile.TemporaryDirectory() as folder:
            arguments = [str(part).replace("OUT", folder) for part in command]
            result = run(*JAXMODEL, *arguments, "--gpu", "h200", cache_folder=cached)
        row(f"{label}, {when}", result, f"{pairs / result[0]:,.0f} pairs a second" * bool(pairs))


def sweep(cached):
    predict(*APPLICATIONS, "example:gemm_tiled", cache_folder=cached)
    for designs, traces in ((10**6, ["example:gemm_tiled"]), (10**7, ["example:gemm_tiled"]), (10**5, APPLICATIONS)):
        label = f"`sweep`, {designs:,} designs x {len(traces)} kernel(s)"
        command = "sweep", *traces, *VARY, "--samples", designs, "-o", "OUT/s.parquet"
        twice(cached, label, *command, pairs=designs * len(traces))


def compile_gradient(cache_folder=None):
    os.environ["JAXMODEL_CACHE"] = str(cache_folder or os.environ["JAXMODEL_CACHE"])
    import jax

    import jaxmodel as jm

    profile, gpu = jm.profile("example:gemm_tiled"), jm.gpu("h200")
    start = time.perf_counter()
    jax.block_until_ready(jax.jit(jax.grad(lambda design: jm.predict(profile, design).seconds.sum()))(gpu))
    return time.perf_counter() - start


def grad(cached):
    row("a first call of `jit(grad(...))` of `predict`, cold", apart(compile_gradient))
    apart(compile_gradient, cached)
    row("the same, in a later process", apart(compile_gradient, cached))


def studies(cached):
    predict(*APPLICATIONS, cache_folder=cached)
    twice(cached, "`sensitivity`, 48 applications", "sensitivity", *APPLICATIONS, "--json")
    twice(cached, "`optimize`, 48 applications", "optimize", *APPLICATIONS, *VARY, "--max-area", 600, "--json")
    twice(cached, "`cache`, 48 applications", "cache", *APPLICATIONS, "--json")
    twice(cached, "`report`, 48 applications", "report", *APPLICATIONS, "-o", "OUT/page.html")
    measured = ["--measured", Path(__file__).parent / "measured/h200.csv"]
    twice(cached, "`validate`, 48 applications", "validate", *APPLICATIONS, *measured, "--json")
    twice(
        cached, "`calibrate`, 48 applications", "calibrate", *APPLICATIONS, *measured, "-o", "OUT/spec.toml", "--json"
    )


QUICK = start, corpus, programs, scattered, many, sweep, grad
PARTS = {part.__name__: part for part in (*QUICK, each, twins, large, studies)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[part.__name__ for part in QUICK])
    parser.add_argument("--programs", type=Path, action="append", default=[], metavar="FOLDER")
    parser.add_argument("--scratch", type=Path, metavar="FOLDER")
    parser.add_argument("--launches", type=int, default=10_000, metavar="N")
    OPTIONS = parser.parse_args()
    print("| what | seconds | peak GB | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        OPTIONS.scratch = OPTIONS.scratch or Path(temporary)
        for name in OPTIONS.parts:
            PARTS[name](Path(temporary) / "cache")
