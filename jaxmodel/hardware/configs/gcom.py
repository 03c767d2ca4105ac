"""GCoM's configuration: lines of `<C++ type> <name> = <value>`."""

import re
from functools import partial
from pathlib import Path

from jaxmodel.hardware.configs.settings import Reading, Rules, Settings

_SETTING = re.compile(r"^[ \t]*[\w:<> \t]+?[ \t](\w+)[ \t]*=[ \t]*(\S.*)", re.MULTILINE)
_LONGEST_LINE = 400
# By the largest carve-out in KiB, since the file does not name its GPU.
_CAPABILITIES = {64: 75, 96: 70, 100: 86, 164: 80, 228: 90}


def recognises(text: str) -> bool:
    return bool(re.search(r"^[ \t]*\w+[ \t]+(numSMs|coreFreq)[ \t]*=", text, re.MULTILINE))


def read(path: Path, text: str) -> Reading:
    lines = (line[:_LONGEST_LINE].partition("//")[0].strip(" \t;") for line in text.splitlines())
    settings = Settings({match[1]: match[2] for line in lines if (match := _SETTING.match(line))})
    settings.require("numSMs", "coreFreq")
    largest = settings.number("sharedMemSizeOption", 0, field=-1)
    figures = settings.figures(RULES)
    return Reading(
        "GCoM configuration", _CAPABILITIES.get(int(largest) // 1024, 75), figures, absent=list(settings.absent)
    )


def _hertz(s: Settings) -> float:
    return 1e9 * s.number("coreFreq")


def _latency(s: Settings, unit: str) -> float:
    """GCoM adds its pipeline stages, and a cycle or two to read registers."""
    return s.number(f"{unit}Latency") + s.number("computePipeline", 3) + 1


def _lanes(s: Settings, interval: str, results: int = 32) -> float:
    return max(round(results * s.number("numSubcorePerSM") / s.number(interval)), 1)


def _slices(s: Settings) -> float:
    return s.number("numMems") * s.number("l2DnPerMem")


_UNITS = {"fp32": "fp", "fp16": "fp", "imad": "int", "alu": "int", "fp64": "dp", "xu": "sfu"}

RULES: Rules = {
    "sms": lambda s: s.number("numSMs"),
    "clock": _hertz,
    "reference_clock": _hertz,
    "launch.latency": lambda s: 0,
    "launch.warm_latency": lambda s: 0,
    "sm.subcores": lambda s: s.number("numSubcorePerSM"),
    "sm.issue_width": lambda s: s.number("subcoreIssueRate", 1),
    "sm.max_warps": lambda s: s.number("maxThreadsPerSM") // 32,
    "sm.max_blocks": lambda s: s.number("maxCTAPerSM"),
    "sm.registers": lambda s: s.number("registerPerSM"),
    "sm.scheduler": lambda s: s.text("wrapSchedulePolicy"),
    **{f"pipes.{pipe}.lanes": partial(_lanes, interval=f"{unit}InitIntv") for pipe, unit in _UNITS.items()},
    **{f"pipes.{pipe}.latency": partial(_latency, unit=unit) for pipe, unit in _UNITS.items()},
    "pipes.tensor.lanes": partial(_lanes, interval="specializedUnit3IntiIntv", results=16 * 8 * 16),
    "pipes.tensor.latency": partial(_latency, unit="specializedUnit3"),
    "pipes.tensor.fp32_rate": lambda s: 1,  # it times an instruction by its unit, whatever the operands
    "pipes.fp16.bf16_rate": lambda s: 1,
    "pipes.fp64.conversion_slots": lambda s: 0,
    "pipes.uniform.lanes": partial(_lanes, interval="specializedUnit4IntiIntv"),
    "pipes.uniform.latency": partial(_latency, unit="specializedUnit4"),
    "l1.size": lambda s: s.number("l1DnSet") * s.number("l1DAssoc") * s.number("l1DLineSize"),
    "l1.ways": lambda s: s.number("l1DAssoc"),
    "l1.line": lambda s: s.number("l1DLineSize"),
    "l1.latency": lambda s: s.number("l1DLatency"),
    "l1.bandwidth": lambda s: s.number("l1DnBank") * s.number("l1DBankInterleaveByte", 32),
    "l1.mshrs": lambda s: s.number("nMSHR"),
    "shared.max_size": lambda s: s.number("sharedMemSizeOption", field=-1),
    "shared.latency": lambda s: s.number("sharedMemLatency"),
    "l2.size": lambda s: _slices(s) * s.number("l2DnSet") * s.number("l2DAssoc") * s.number("l2DLineSize"),
    "l2.ways": lambda s: s.number("l2DAssoc"),
    "l2.line": lambda s: s.number("l2DLineSize"),
    "l2.partitions": lambda s: 1,
    "l2.slices": _slices,
    "l2.latency": lambda s: s.number("l1DLatency") + s.number("L2Latency"),
    "l2.bandwidth": lambda s: 1e9 * s.number("maxNoCBW") / _hertz(s),
    "dram.latency": lambda s: s.number("l1DLatency") + s.number("L2Latency") + s.number("dramLatency"),
    "dram.bandwidth": lambda s: 1e9 * s.number("maxDRAMBW"),
    "dram.efficiency": lambda s: 1,
    "dram.fetch": lambda s: 32,
}
