"""Runs a whole program, with predictions for its timers."""

import logging
import math
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.specs import gpu as load_gpu
from jaxmodel.tracer.engine import MAX_STEPS
from jaxmodel.tracer.runtime.recorder import Copy, Step
from jaxmodel.tracer.runtime.running import Command, Run, record
from jaxmodel.traces.schema import Trace

if TYPE_CHECKING:
    from jaxmodel.model.inputs import GpuLike

WARMING_LAUNCHES = 8  # before those that an event times, to fill L2

COPY_LATENCY = 2e-6  # s; assumed, not measured

log = logging.getLogger("jaxmodel")


def run(
    command: Command,
    gpu: "GpuLike" = "h100",
    *,
    only: str | None = None,
    each: int | None = None,
    time_limit: float | None = None,
    max_steps: int | None = None,
    warm: bool | None = None,
    model: str = "default",
    build: str = "",
    flags: str = "",
    check: bool = True,
    stdout: IO[Any] | int | None = None,
    cwd: str | os.PathLike | None = None,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Run a CUDA program on the CPU, in a GPU's own machine code, and return the traces of its launches.

    Args:
        command: A program linked with `-cudart shared`, or its source files, and then its arguments.
        gpu: The device that the program sees.
        only: Record just the kernels whose names match this regular expression. The others still run.
        each: Record the first so many launches of each kernel, and end the program once it has them all.
        time_limit: End the program after this many seconds.
        max_steps: The instructions after which a warp counts as stuck in an endless loop.
        warm, model: How the times that its events report are predicted. By default warm, or with `each` cold.
        build: A shell command to run first, such as `"make -B"`. Its nvcc makes code for `gpu` that can run here.
        flags: For nvcc, if it is given sources or `build`.
        check: Raise an error if the program fails or is interrupted. Otherwise the result's `failure` says so.
        stdout, cwd, env: The program's output file, its folder, and further variables for it.
    """
    chosen = load_gpu(gpu)
    clock = _PredictedClock(chosen, model, each is None if warm is None else warm)
    result = record(
        command,
        chosen,
        clock,
        only=only,
        each=each,
        time_limit=time_limit,
        max_steps=max_steps or MAX_STEPS,
        build=build,
        flags=flags,
        stdout=stdout,
        cwd=cwd,
        env=env,
    )
    if check and result.failure:
        raise KeyboardInterrupt if result.interrupted else InputError(result.failure)
    if result.stopped:
        log.warning("%s; recorded %s of %s launches", result.stopped, f"{len(result):,}", f"{result.launches:,}")
    elif not result.launches and not result.failure:
        log.warning("the program launched no kernel")
    return result


def copy_seconds(copy: Copy, gpu: Gpu) -> float:
    """seconds = latency + bytes moved / bandwidth. A copy within the device reads and writes each byte in DRAM."""
    if "host" in copy.kind:
        return COPY_LATENCY + copy.bytes / float(gpu["host.bandwidth"])
    moved = copy.bytes * (1 if copy.kind == "fill" else 2)
    return COPY_LATENCY + moved / float(gpu["dram.bandwidth"] * gpu["dram.efficiency"])


def copy_totals(copies: Sequence[Copy], gpu: Gpu) -> dict[str, dict[str, float]]:
    """The count, bytes and seconds of each kind."""
    totals: dict[str, dict[str, float]] = {}
    for copy in copies:
        total = totals.setdefault(copy.kind, {"count": 0, "bytes": 0, "seconds": 0.0})
        total["count"] += 1
        total["bytes"] += copy.bytes
        total["seconds"] += copy_seconds(copy, gpu)
    return totals


class _PredictedClock:
    """The time between two events: the sum over what the GPU did between them, as if streams never overlapped."""

    def __init__(self, gpu: Gpu, model: str, warm: bool) -> None:
        self.gpu, self.model, self.warm = gpu, model, warm
        self._seconds: dict[Hashable, float] = {}  # a loop that times each pass asks the same again and again

    def __call__(self, timeline: Sequence[Step], start: int, stop: int) -> float:
        launches = [step for step in timeline[start:stop] if isinstance(step, Trace)]
        seconds = math.fsum(copy_seconds(step, self.gpu) for step in timeline[start:stop] if isinstance(step, Copy))
        if not launches:
            return seconds
        earlier = timeline[max(start - 4 * WARMING_LAUNCHES, 0) : start] if self.warm else []
        traces = [*[step for step in earlier if isinstance(step, Trace)][-WARMING_LAUNCHES:], *launches]
        key = len(launches), *((trace.digest(), trace.copies) for trace in traces)
        if key not in self._seconds:
            from jaxmodel.model.predict import predict

            predicted = np.asarray(predict(traces, self.gpu, self.model, self.warm).seconds, np.float64)
            self._seconds[key] = float(predicted[-len(launches) :].sum())
        return seconds + self._seconds[key]
