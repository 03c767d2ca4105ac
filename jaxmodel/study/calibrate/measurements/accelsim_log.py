"""Accel-Sim's and GPGPU-Sim's output."""

import re

from jaxmodel.errors import InputError
from jaxmodel.study.calibrate.measurements.record import Measurement

_NUMBER = r"(\d{1,18}(?:\.\d*)?)"
_KERNEL = re.compile(r"^kernel_name = (.*)$", re.MULTILINE)
_TOTALS = ("L1D_total_cache_accesses", "L1D_total_cache_misses", "L2_total_cache_accesses", "L2_total_cache_misses")
_TOTALS_OF_DRAM = {"dram_read_sectors": "total dram reads", "dram_write_sectors": "total dram writes"}
_STATISTIC = re.compile(
    rf"^[ \t]*({'|'.join(['gpu_sim_cycle', *_TOTALS, *_TOTALS_OF_DRAM.values()])}) = {_NUMBER}[ \t]*\n", re.MULTILINE
)


def is_log(text: str) -> bool:
    return "gpu_sim_cycle = " in text or "GPGPU-Sim Simulator Version" in text


def _option(text: str, name: str) -> float | None:
    match = re.search(rf"^-{name}\s+{_NUMBER}", text, re.MULTILINE)
    return float(match[1]) if match else None


def read_log(text: str, file: str) -> list[Measurement]:
    """A measurement for each kernel that finished. Cache statistics are running totals, so take differences."""
    megahertz = _option(text, "gpgpu_clock_domains")
    warm = not _option(text, "gpgpu_flush_l2_cache")
    before, *parts = _KERNEL.split(text)
    line = before.count("\n") + 1
    measurements = []
    previous: dict[str, float] = {}
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        totals = {statistic: float(value) for statistic, value in _STATISTIC.findall(body)}
        if not totals.get("gpu_sim_cycle"):
            raise InputError(f"line {line}: no gpu_sim_cycle follows this kernel's name; is the log cut short?")
        if any(totals[statistic] < previous.get(statistic, 0) for statistic in totals.keys() - {"gpu_sim_cycle"}):
            previous = {}  # another run's log was appended
        own = {statistic: value - previous.get(statistic, 0) for statistic, value in totals.items()}
        counters = {counter: own[statistic] for counter, statistic in _TOTALS_OF_DRAM.items() if statistic in own}
        for counter, accesses, misses in (("l1_hit_rate", *_TOTALS[:2]), ("l2_hit_rate", *_TOTALS[2:])):
            if own.get(accesses) and misses in own:
                counters[counter] = 1 - own[misses] / own[accesses]
        measurements.append(
            Measurement(
                name=name.strip(),
                cycles=totals["gpu_sim_cycle"],
                clock=megahertz * 1e6 if megahertz else None,
                counters=counters,
                warm=warm,
                profiled=True,
                file=file,
                line=line,
            )
        )
        previous = totals
        line += body.count("\n")
    if not measurements:
        raise InputError("no kernel finished in this simulation")
    return measurements
