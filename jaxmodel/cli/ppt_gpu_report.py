"""`jaxmodel ppt-gpu-report`."""

import time
from typing import Any

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Traces, Warm
from jaxmodel.cli.output import print_json, show
from jaxmodel.text import number, percent, quantity


def command(traces: Traces, hardware: Hardware, warm: Warm = False, as_json: Json = False) -> None:
    """Give each figure of PPT-GPU's report, from its model."""
    from jaxmodel.names import short_name
    from jaxmodel.reports.terminal import line, table

    started = time.perf_counter()
    profile, gpu = load(traces, hardware, warm=warm)
    kernels = jm.ppt_gpu_report(profile, gpu, warm)
    seconds = time.perf_counter() - started
    if as_json:
        print_json({"gpu": gpu.name, "model": "ppt-gpu", "warm": warm, "run_seconds": seconds, "kernels": kernels})
        return
    for kernel in kernels:
        rows = [
            ("" if place else section, name.replace("_", " "), _format(name, value))
            for section, figures in kernel.items()
            if isinstance(figures, dict)
            for place, (name, value) in enumerate(figures.items())
        ]
        title = f"{short_name(kernel['name'])} (launch {kernel['id']}) on {gpu.name}"
        show(line(title, "bold"), table(["", "", ">"], rows), "")
    show(line(f"Reading and modelling took {quantity(seconds, 's')}.", "dim"))


def _format(name: str, value: Any) -> str:
    if value is None or name.endswith(("_rate", "_occupancy")):
        return percent(value, 2)
    return quantity(value, "s") if name == "seconds" else number(value)
