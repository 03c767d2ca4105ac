"""Runs built programs with `each=1`, and checks their launches against a table of those measured on a GPU.

python bench/programs.py FOLDER --table CSV [--gpu GPU] [--traces FOLDER] [--all] [--time-limit SECONDS] [PROGRAM...]

FOLDER holds a folder for each program of the table, with its one executable somewhere inside. By default only the
table's `core` kernels are recorded. A kernel is right if it has the measured grid, block and registers, and thread
instructions within 10% of the counter. No time is compared.
"""

import argparse
import csv
import logging
import os
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import jaxmodel as jm
from jaxmodel.names import short_name
from jaxmodel.tracer.runtime.running import record
from jaxmodel.traces.arrays import to_numpy

TOLERANCE = 0.1


def cpu_seconds():
    """Ours and the programs'. They take turns, so on an idle machine this is the wall time."""
    return sum(os.times()[:4])


def executable(folder):
    def is_program(path):
        if not (path.is_file() and os.access(path, os.X_OK)):
            return False
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return next(filter(is_program, sorted(folder.rglob("*"))), None)


def thread_instructions(trace):
    total, blocks = 0, 0
    for chunk in trace.chunks():
        total += int(np.bitwise_count(to_numpy(chunk.steps["mask"])).sum(dtype=np.int64))
        blocks += len(np.unique(to_numpy(chunk.warps["block"])))
    return total * (trace.launch.blocks / blocks if trace.sampled else 1)


def verdict(row, trace):
    """One word, and the figures behind it."""
    if trace is None:
        return "missing", ""
    launch = trace.launch
    shapes = [tuple(map(int, re.findall(r"\d+", row[name]))) for name in ("grid", "block")]
    if shapes != [launch.grid, launch.block]:
        return "shape", f"{launch.grid} {launch.block}, not {shapes[0]} {shapes[1]}"
    if not row["thread_inst"]:
        return "no counters", ""
    ratio = thread_instructions(trace) / float(row["thread_inst"])
    figures = f"{launch.registers} registers for {row['regs_per_thread']}; instructions x{ratio:.3f}"
    # The profiler reports at least 16.
    if max(launch.registers, 16) != max(int(float(row["regs_per_thread"])), 16):
        return "registers", figures
    return "right" if abs(ratio - 1) <= TOLERANCE else "instructions", figures


def run(path, rows, options):
    """The traces by symbol, and why the program ended early."""
    if path is None:
        return {}, "not built"
    only = None if options.all else "|".join(f"^{re.escape(row['symbol'])}$" for row in rows)
    result = record(
        [path, *shlex.split(rows[0]["args"])],
        jm.gpu(options.gpu),
        lambda timeline, start, stop: 1e-3,  # nothing reads the program's timers, so nothing is predicted for them
        only=only,
        each=1,
        time_limit=options.time_limit,
        cwd=path.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    if result.interrupted:
        raise KeyboardInterrupt
    ending = result.failure or ("time limit" if "time limit" in result.stopped else "")
    return {
        trace.launch.name: trace for trace in result
    }, f"{result.launches} launches, {result.repeats} repeats {ending}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--table", type=Path, required=True)
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--time-limit", type=float, default=60)
    options = parser.parse_intermixed_args()
    logging.basicConfig(format="    %(message)s")

    programs = defaultdict(list)
    with options.table.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["gpu"] == options.gpu and (row["core"] == "1" or options.all):
                programs[row["program"]].append(row)
    verdicts, began = Counter(), cpu_seconds()
    for name in options.programs or programs:
        start = cpu_seconds()
        try:
            traces, ending = run(executable(options.folder.resolve() / name), programs[name], options)
        except jm.InputError as error:
            traces, ending = {}, str(error)
        seconds = cpu_seconds() - start
        if traces and options.traces:
            jm.convert(traces.values(), options.traces / name)
        found = [(row, *verdict(row, traces.get(row["symbol"]))) for row in programs[name]]
        verdicts.update(word for _, word, _ in found)
        right = sum(word == "right" for _, word, _ in found)
        print(f"{name:32}{right:3} of {len(found):2} {seconds:7.1f} s  {ending}", flush=True)
        for row, word, figures in found:
            if word != "right":
                print(f"    {word:13}{short_name(row['symbol']):50}{figures}", flush=True)
    print(f"{options.gpu}: {dict(verdicts)} of {verdicts.total()} kernels, in {cpu_seconds() - began:.0f} CPU s")


if __name__ == "__main__":
    main()
