"""Default traces of large grids against those of all their blocks: the errors, and the CPU seconds to a profile.

python bench/sampling.py [--only REGEX]
"""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxmodel as jm

WORKLOADS = Path(__file__).resolve().parent / "workloads"
GPUS = ("h100", "rtx3070")  # 50 and 4 MiB of L2
SIDE = 256
BLOCKS = SIDE * SIDE

# A block spins for its length, and then adds a row of one array to a row of another. One of length 0 leaves at once.
SOURCE = """
__device__ void row(int block, const int* lengths, const float* in, float* out) {
  int length = lengths[block], i = block * 256 + threadIdx.x;
  if (!length) return;
  float x = threadIdx.x;
#pragma unroll 8
  for (int j = 0; j < length; j++) x = x * 1.0001f + 0.5f;
  out[i] = x + in[i];
}
__global__ void rows(const int* lengths, const float* in, float* out) {
  row(blockIdx.y * gridDim.x + blockIdx.x, lengths, in, out);
}
__global__ void ticketed_rows(const int* lengths, const float* in, float* out, int* tickets) {
  __shared__ int ticket;
  if (!threadIdx.x) ticket = atomicAdd(tickets, 1);
  __syncthreads();
  row(ticket, lengths, in, out);
}
"""
ROW, COLUMN = np.divmod(np.arange(BLOCKS), SIDE)
RANDOM = np.random.default_rng(0)
LENGTHS = {
    "uneven": RANDOM.integers(1, 1600, BLOCKS),
    "power_law": 700 + 2_000_000 // np.arange(1, BLOCKS + 1),
    "triangular": np.where(ROW <= COLUMN, 1600, 0),
    "idle_edges": np.where((ROW > 2) & (ROW < 230) & (COLUMN < 200), 1200, 0),
}
LAUNCHES = [
    "linear_algebra gemm_tiled 128,128 32,32 ones:float:4096x256 ones:float:256x4096 zeros:float:4096x4096 4096 256",
    "linear_algebra triangular_multiply 3072 256 ones:float:3072x3072 ones:float:3072x256 zeros:float:3072x256 3072",
    "stencils stencil_2d_5pt 512,2048 32,8 zeros:float:16384x16384 zeros:float:16384x16384 16384",
    "irregular mandelbrot 320,480 16,8 zeros:int:3840x5120 5120 0.0005859375 256",
]


def cases():
    """The name of each, and its arguments of `jm.trace`."""
    arrays = [f"ones:float:{BLOCKS * 256}", f"zeros:float:{BLOCKS * 256}"]
    for name, lengths in LENGTHS.items():
        yield name, (SOURCE, "rows", (SIDE, SIDE), 256, [lengths.astype(np.int32), *arrays])
    uneven = LENGTHS["uneven"].astype(np.int32)
    yield "uneven_by_ticket", (SOURCE, "ticketed_rows", BLOCKS, 256, [uneven, *arrays, "zeros:int:1"])
    for source, kernel, grid, block, *arguments in map(str.split, LAUNCHES):
        yield kernel, (WORKLOADS / f"{source}.cu", kernel, grid, block, arguments)


def measured(arguments, blocks):
    """The kernel's profile, its cycles and DRAM sectors on each GPU, and the seconds taken."""
    start = time.process_time()
    profile = jm.profile(jm.trace(*arguments, blocks=blocks))
    seconds = time.process_time() - start
    results = [jm.predict(profile, jm.gpu(name)) for name in GPUS]
    figures = [(r.cycles[0], r.dram_read_sectors[0] + r.dram_write_sectors[0] + 1) for r in results]
    return profile.kernels[0], np.array(figures), seconds


def compare(name, arguments):
    kernel, figures, seconds = measured(arguments, None)
    head = f"{name:20} {kernel.warp_instructions / 1e6:5.0f} M  {kernel.sampled:4.0%} recorded in {seconds:4.1f} s"
    if kernel.sampled == 1:
        return head
    _, whole, slow = measured(arguments, "all")
    errors = (
        f"{gpu}: cycles {cycles:+.1%}, DRAM {dram:+.1%}"
        for gpu, (cycles, dram) in zip(GPUS, figures / whole - 1, strict=True)
    )
    return "  ".join([f"{head}, all in {slow:4.1f} s", *errors])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as os.environ["JAXMODEL_CACHE"]:
        for name, arguments in cases():
            if re.search(only, name):
                print(compare(name, arguments), flush=True)
