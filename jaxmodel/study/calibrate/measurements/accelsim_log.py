"""Accel-Sim's and GPGPU-Sim's output."""

import re
from dataclasses import replace

from jaxmodel.errors import InputError
from jaxmodel.study.calibrate.measurements.record import Measurement

_NUMBER = r"(\d{1,18}(?:\.\d*)?)"
_KERNEL = re.compile(r"^kernel_name = (.*)$", re.MULTILINE)
_TOTALS = ("L1D_total_cache_accesses", "L1D_total_cache_misses", "L2_total_cache_accesses", "L2_total_cache_misses")
_TOTALS_OF_DRAM = {"dram_read_sectors": "total dram reads", "dram_write_sectors": "total dram writes"}
_LIMITS = {  # the options that stop a simulation, and what they bound
    "gpgpu_max_cycle": "gpu_tot_sim_cycle",
    "gpgpu_max_insn": "gpu_tot_sim_insn",
    "gpgpu_max_cta": "gpu_tot_issued_cta",
}
_STATISTICS = ("gpu_sim_cycle", *_TOTALS, *_TOTALS_OF_DRAM.values(), *_LIMITS.values())
_STATISTIC = re.compile(rf"^[ \t]*({'|'.join(_STATISTICS)}) = {_NUMBER}[ \t]*\n", re.MULTILINE)
_LAUNCH_IDS = re.compile(r"^kernel_launch_uid = ([0-9 ]{1,200})", re.MULTILINE)
_TRACE_HEADER = re.compile(
    r"^-kernel id = ([0-9]{1,12})\s+-grid dim = \(([0-9,]{1,40})\)\s+-block dim = \(([0-9,]{1,40})\)", re.MULTILINE
)
_BANNER = "GPGPU-Sim Simulator Version"
_STOPPED = "break due to reaching the maximum"


def is_log(text: str) -> bool:
    return "gpu_sim_cycle = " in text or _BANNER in text


def _option(text: str, name: str) -> float | None:
    match = re.search(rf"^-{name}\s+{_NUMBER}", text, re.MULTILINE)
    return float(match[1]) if match else None


def read_log(text: str, file: str) -> list[Measurement]:
    """A measurement for each launch. Logs that were joined each have their own options."""
    measurements, line = [], 1
    for run in text.split(_BANNER):
        measurements += _read_run(run, file, line)
        line += run.count("\n")
    if all(row.flaw for row in measurements):
        cause = f"; {measurements[0].name[:60]} was {measurements[0].flaw}" if measurements else ""
        raise InputError(f"no kernel finished in this simulation{cause}")
    return measurements


def _read_run(text: str, file: str, line: int) -> list[Measurement]:
    """Cache statistics are running totals, so take differences."""
    megahertz = _option(text, "gpgpu_clock_domains")
    limits = {statistic: limit for option, statistic in _LIMITS.items() if (limit := _option(text, option))}
    common = Measurement(
        clock=megahertz * 1e6 if megahertz else None,
        warm=not _option(text, "gpgpu_flush_l2_cache"),
        profiled=True,
        configured=bool(_option(text, "gpgpu_n_clusters")),
        file=file,
    )
    headers = _TRACE_HEADER.findall(text)
    before, *parts = _KERNEL.split(text)
    line += before.count("\n")
    measurements = []
    previous: dict[str, float] = {}
    for names, body in zip(parts[::2], parts[1::2], strict=True):
        totals = {statistic: float(value) for statistic, value in _STATISTIC.findall(body)}
        if any(totals[statistic] < previous.get(statistic, 0) for statistic in totals.keys() - {"gpu_sim_cycle"}):
            previous = {}  # another run's statistics were appended
        counters = _counters({statistic: value - previous.get(statistic, 0) for statistic, value in totals.items()})
        uids = [*map(int, match[1].split())] if (match := _LAUNCH_IDS.search(body)) else []
        together = len(uids) > 1 and len(uids) == len(names.split())
        if not totals.get("gpu_sim_cycle"):
            flaw = "cut short: no gpu_sim_cycle follows its name"
        elif _STOPPED in body or any(totals.get(statistic, 0) >= limit for statistic, limit in limits.items()):
            flaw = "cut short by the simulator's limit on cycles, instructions or blocks"
        else:
            flaw = "simulated together with another kernel" if together else ""
        for place, name in enumerate(names.split() if together else [names.strip()]):
            row = replace(
                common, name=name, cycles=totals.get("gpu_sim_cycle"), counters=counters, flaw=flaw, line=line
            )
            if uids or name:
                measurements.append(_identified(row, uids[place], headers) if uids else row)
        previous = totals or previous
        line += body.count("\n")
    return measurements


def _counters(own: dict[str, float]) -> dict[str, float]:
    counters = {counter: own[statistic] for counter, statistic in _TOTALS_OF_DRAM.items() if statistic in own}
    for counter, accesses, misses in (("l1_hit_rate", *_TOTALS[:2]), ("l2_hit_rate", *_TOTALS[2:])):
        if own.get(accesses) and misses in own:
            counters[counter] = 1 - own[misses] / own[accesses]
    return counters


def _identified(row: Measurement, uid: int, headers: list[tuple[str, str, str]]) -> Measurement:
    """The simulator numbers launches as it opens their traces, and Accel-Sim echoes each trace's header."""
    if not 1 <= uid <= len(headers):
        return replace(row, launch=uid)
    launch, *shapes = headers[uid - 1]
    grid, block = (tuple(map(int, re.findall("[0-9]+", shape))) for shape in shapes)
    return replace(row, launch=int(launch), grid=grid, block=block)
