"""The tracer: its speed in CPU seconds on one core, and its agreement with the corpus.

python bench/tracing.py [engine] [corpus] [large] [run] [--traces FOLDER] [--only REGEX]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import jaxmodel as jm
from jaxmodel.tracer import values
from jaxmodel.tracer.compile import compiler
from jaxmodel.tracer.engine import Execution
from jaxmodel.tracer.runtime import building
from jaxmodel.traces.architectures import ARCHITECTURES

HERE = Path(__file__).resolve().parent

WIDE = [  # grids of some tens of millions of warp instructions
    "linear_algebra saxpy 131072 256 0 2 ones:float:33554432 ones:float:33554432 33554432",
    "linear_algebra gemm_tiled 16,32 32,32 0 ones:float:1024x1024 ones:float:1024x1024 ones:float:1024x1024 1024 512",
    "stencils stencil_2d_5pt 128,512 32,8 0 ones:float:4096x4096 ones:float:4096x4096 4096",
    "learning softmax_rows 4096 128 0 ones:float:4096x4096 ones:float:4096x4096 4096",
    "physics nbody_tiled 64 128 0 random:float:8192x4 zeros:float:8192x4 8192",
    "irregular mandelbrot 80,120 16,8 0 zeros:int:960x1280 1280 0.00234375 256",
]
ONE_WARP = "linear_algebra gemv_thread_per_row 1 32 0 ones:float:32x1048576 ones:float:1048576 zeros:float:32 1048576"
PROGRAM = """
#include <stdlib.h>
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void product(const float* a, const float* b, float* c, int n) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  for (int k = 0; k < n; k++) c[y * n + x] += a[y * n + k] * b[k * n + x];
}
float* array(size_t count) { float* x; cudaMalloc(&x, 4 * count); return x; }
__global__ void count(float* x) { x[threadIdx.x]++; }
int main(int, char** words) {
  int n = atoi(words[2]);
  float *x = array(1024), *y = array(1024);
  for (int i = 0; i < n && *words[1] == 's'; i++) twice<<<1, 1024>>>(x, y);
  for (int i = 0; i < n && *words[1] == 'c'; i++) count<<<1, 1024>>>(x);
  for (int i = 0; i < n && *words[1] == 'm'; i++) count<<<1, 1024>>>(array(1024));
  if (*words[1] == 'p') product<<<dim3(n / 32, n / 8), dim3(32, 8)>>>(array(n * n), array(n * n), array(n * n), n);
}
"""


@cache
def cubin(source):
    return compiler.build(HERE / "workloads" / f"{source}.cu", ARCHITECTURES[90]).cubin


def traced(line, **options):
    """A trace, and the CPU seconds that it took once its code and its arrays were made."""
    source, kernel, grid, block, shared, *arguments = line.split()
    random = np.random.default_rng(0)
    arguments = [values.parse(argument, random) for argument in arguments]
    program, start = cubin(source), time.process_time()
    trace = jm.trace(program, kernel, grid, block, arguments, shared=int(shared), **options)
    return trace, time.process_time() - start


def compare(first, second):
    """Each figure of the first over that of the second, less 1; and the first's profile."""
    profile = jm.profile([first, second])
    result = jm.predict(profile, jm.gpu("h200"))
    figures = {
        "instructions": [kernel.warp_instructions for kernel in profile.kernels],
        "sectors": result.global_load_sectors + result.global_store_sectors,
        "dram": result.dram_read_sectors + result.dram_write_sectors + 1,
        "cycles": result.cycles,
    }
    return {name: float(ours) / float(theirs) - 1 for name, (ours, theirs) in figures.items()}, profile.kernels[0]


def show(name, differences, remark):
    print(f"{name:24}", *(f"{key} {value:+8.2%}" for key, value in differences.items()), remark, sep="  ", flush=True)


def launches():
    return [line for line in (HERE / "launches.txt").read_text().splitlines() if not line.startswith("#")]


def engine_rates(line):
    """Millions of warp instructions a CPU second: for results alone, recording, and all of `jm.trace`. Best of 3."""
    with mock.patch.object(Execution, "run", autospec=True, side_effect=Execution.run) as spy:
        trace, _ = traced(line, blocks="all")
    execution, batches = spy.call_args.args[0], [call.args[1] for call in spy.call_args_list]

    def timed(record):
        start = time.process_time()
        for blocks in batches:
            execution.run(blocks, record)
        return time.process_time() - start

    seconds = np.min([(timed(False), timed(True), traced(line, blocks="all")[1]) for _ in range(3)], axis=0)
    return sum(len(chunk.steps) for chunk in trace.chunks()) / seconds / 1e6


def engine(options):
    print(f"{'M warp instructions/s':24} {'results':>9} {'recording':>9} {'jm.trace':>9}")
    for title, lines in {"wide grids": WIDE, "one warp": [ONE_WARP], "corpus": launches()}.items():
        rates = {name: engine_rates(line) for line in lines if re.search(options.only, name := line.split()[1])}
        if len(rates) > 1:
            rates |= {f.__name__: f(list(rates.values()), axis=0) for f in (np.min, np.median, np.max)}
        print(title, *(f"  {name:22} {a:9.0f} {b:9.0f} {c:9.0f}" for name, (a, b, c) in rates.items()), sep="\n")


def corpus(options):
    rates = []
    for line in launches():
        if re.search(options.only, name := line.split()[1]):
            trace, seconds = traced(line, blocks="all")
            differences, kernel = compare(trace, options.traces / name)
            rates.append(kernel.warp_instructions / seconds / 1e6)
            show(name, differences, f"{rates[-1]:5.1f} M warp instructions/s")
    print(f"{len(rates)} kernels: {min(rates):.1f} to {max(rates):.1f} M/s, median {np.median(rates):.1f}")


def large(options):
    """From source to prediction through the command line, with nothing cached."""
    with tempfile.TemporaryDirectory() as folder:
        matrices = ["random:float32:4096x4096"] * 2 + ["zeros:float32:4096x4096", "4096", "4096"]
        launch = ["--kernel", "gemm_tiled", "--grid", "128,128", "--block", "32,32", *(f"--arg={x}" for x in matrices)]
        for command in (
            ["trace", HERE / "workloads/linear_algebra.cu", *launch, "-o", "gemm"],
            ["predict", "gemm", "--gpu", "h100", "--json"],
        ):
            output = timed_command(f"4096 x 4096 {command[0]}", command, folder, JAXMODEL_CACHE=folder)
        print(f"predicted {json.loads(output)['seconds'] * 1e3:.1f} ms")


def run(options):
    """A program's launches: the same again, on an array that changes, and on ever more arrays. Then a large one."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "program.cu")).write_text(PROGRAM)
        program = building.from_sources([str(source)], "", ARCHITECTURES[90], Path(folder))
        for kind in ("same", "changing", "moving"):
            jm.run([program, kind, "2"])
            for count in (300, 3000):
                start = sum(os.times()[:4])
                jm.run([program, kind, str(count)])
                print(f"{count} launches, {kind}: {(sum(os.times()[:4]) - start) / count * 1e3:.2f} ms each")
        output = timed_command("a plain product of 2048 x 2048", ["run", "--json", program, "product", "2048"], folder)
        print(f"{json.loads(output)['kernels'][0]['warp_instructions']:,} warp instructions")


def timed_command(title, command, folder, **variables):
    words, environment = [sys.executable, "-m", "jaxmodel", *command], os.environ | variables
    with subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        output, (_, _, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    print(f"{title}: {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss >> 10} MB")
    return output


if __name__ == "__main__":
    parts = {part.__name__: part for part in (engine, corpus, large, run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--traces", type=Path, default=HERE.parents[1] / "shared/corpus/traces")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
