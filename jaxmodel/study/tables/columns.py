"""What the columns of a table are called, and the units that they come in."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import KEYS

# For each field, its headings in order of preference: Nsight Compute's, nvprof's, then what people type.
_HEADINGS = {
    "name": "kernel_name kernel mangled_name demangled_name function_name function kernels name",
    "workload": "workload benchmark application app trace folder",
    "cycles": """gpc__cycles_elapsed.max gpc__elapsed_cycles_max elapsed_cycles gpc__cycles_elapsed.avg
        sm__cycles_elapsed.max sm__cycles_elapsed.avg sm__elapsed_cycles_avg gpu_sim_cycle
        measured_cycles cycles cycle cycle_count cycles_elapsed gpu_cycles hw_cycles total_cycles""",
    "sm_cycles": "sm__cycles_elapsed.sum elapsed_cycles_sm",
    # A summary by kernel has the total under "Time", and one launch's under "Avg".
    "seconds": """gpu__time_duration.sum gpu__time_duration gpu__time_duration.avg gpu__time_duration.max duration
        avg average measured_time time seconds runtime run_time elapsed_time execution_time gpu_time elapsed
        kernel_time""",
    "watts": "watts measured_watts power_draw measured_power avg_power average_power mean_power power",
    "shortest": "min minimum",
    "longest": "max maximum",
    "launches": "calls instances invocations",
    "clock": """gpc__cycles_elapsed.avg.per_second sm__cycles_elapsed.avg.per_second gpc__frequency sm_frequency
        clock sm_clock core_clock gpu_clock frequency freq""",
    "sms": "launch__sm_count sms sm_count num_sms device__attribute_multiprocessor_count",
    "card": "device__attribute_display_name device gpu card",
    "compute_capability": "cc",
    "l2_bytes": "device__attribute_l2_cache_size",
    "memory_khz": "device__attribute_memory_clock_rate",
    "bus_bits": "device__attribute_global_memory_bus_width",
    "shared.carveout": "shared.carveout carveout",
    "set": "set",
    "warm": "warm",
    "launch": "launch launch_id kernel_id",
    "grid": "grid_size launch__grid_size grid_dim grid blocks",
    "block": "block_size launch__block_size block_dim block",
    **{f"grid_{axis}": f"grid_{axis} grd{axis}" for axis in "xyz"},
    **{f"block_{axis}": f"block_{axis} blk{axis}" for axis in "xyz"},
    "instructions": "smsp__inst_executed.sum sm__inst_executed.sum inst_executed executed_instructions",
    "l1_hit_rate": "l1tex__t_sector_hit_rate.pct l1_tex_hit_rate tex__hitrate_pct l1_hit_rate",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct lts__request_total_sectors_hitrate_pct l2_tex_hit_rate l2_hit_rate",
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum l2_tex_read_transactions l2_read_sectors",
    "l2_write_sectors": "lts__t_sectors_srcunit_tex_op_write.sum l2_tex_write_transactions l2_write_sectors",
    "dram_read_sectors": """dram__sectors_read.sum dram__read_sectors dram_read_transactions dram_read_sectors
        dram__bytes_read.sum""",
    "dram_write_sectors": """dram__sectors_write.sum dram__write_sectors dram_write_transactions dram_write_sectors
        dram__bytes_write.sum""",
    "section": "section_name",
    "metric": "metric_name",
    "metric_unit": "metric_unit",
    "metric_value": "metric_value",
    "unit": "unit units",
    "id": "id",
}

_SECONDS = {
    spelling: scale
    for short, long, scale in [("", "", 1), ("m", "milli", 1e-3), ("u", "micro", 1e-6), ("n", "nano", 1e-9)]
    for spelling in (f"{short}s", f"{short}sec", f"{short}second", f"{short}seconds", f"{long}seconds")
}
_THOUSANDS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_CYCLES = {prefix + name: scale for prefix, scale in _THOUSANDS.items() for name in ("cycle", "cycles")} | {"": 1}
_HERTZ = {f"{prefix}hz": scale for prefix, scale in _THOUSANDS.items()}
_HERTZ |= {f"cycle/{name}": 1 / scale for name, scale in _SECONDS.items()}
_SECTORS = {f"{prefix}byte": scale / 32 for prefix, scale in _THOUSANDS.items()} | {"": 1, "sector": 1, "sectors": 1}

# What a number in each unit is multiplied by. A field without "" has no default unit.
UNITS: dict[str, dict[str, float]] = {
    "cycles": _CYCLES,
    "sm_cycles": _CYCLES,
    "seconds": _SECONDS,
    "clock": _HERTZ,
    "watts": {"": 1, "w": 1, "watt": 1, "watts": 1, "mw": 1e-3, "kw": 1e3},
    **{name: {"%": 0.01, "pct": 0.01, "": 1} for name in _HEADINGS if name.endswith("_rate")},
    **{name: _SECTORS for name in _HEADINGS if name.endswith("_sectors")},
}


class Column(NamedTuple):
    position: int
    heading: str
    unit: str


def unit_key(text: str) -> str:
    # A micro sign in a legacy code page is decoded as the replacement character.
    return re.sub("[\u00b5\u03bc\u039c\ufffd]", "u", unicodedata.normalize("NFKC", text).strip().lower())


def words_of(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", text.lower().replace("%", " pct ")))


_KNOWN = {words_of(name): (name, 0) for name in KEYS} | {
    words_of(heading): (field, rank)
    for field, headings in _HEADINGS.items()
    for rank, heading in enumerate(headings.split())
}
_KNOWN |= {words.replace("_", ""): meaning for words, meaning in _KNOWN.items()}  # KernelName
_BRACKETED = re.compile(r"(.*?)\s*[(\[](?:in )?([^()\[\]]*)[)\]]")


@lru_cache(maxsize=8192)
def meaning(heading: str) -> tuple[str, int, str] | None:
    """The field that a heading stands for, its rank among that field's headings, and the unit that it states."""
    text = unit_key(heading[:100])
    if bracketed := _BRACKETED.fullmatch(text):
        known = _KNOWN.get(words_of(bracketed[1]))
        # nvprof's "Time(%)" is a share.
        unit = bracketed[2]
        return (known[0], known[1], unit) if known and (known[0], unit) != ("seconds", "%") else None
    words = words_of(text)
    if words == "kernel_time":  # without a unit, Nsight Compute's time of day
        return None
    if words in _KNOWN:
        field, rank = _KNOWN[words]
        return (field, rank, "s" if words == "seconds" else "%" if words.endswith("pct") else "")
    stem, _, unit = words.rpartition("_")
    if not stem:  # a unit alone, as in "mhz"
        return next(((field, 99, unit) for field in ("seconds", "clock") if unit in UNITS[field]), None)
    known = _KNOWN.get(stem.removesuffix("_in"))
    return (known[0], known[1], unit) if known and unit in UNITS.get(known[0], ()) else None


def find_columns(headings: Sequence[str]) -> dict[str, list[Column]]:
    """For each field, the columns of its most preferred heading: one, unless a heading is repeated."""
    ranked: dict[str, dict[int, list[Column]]] = {}
    for position, heading in enumerate(headings):
        if found := meaning(heading):
            field, rank, unit = found
            ranked.setdefault(field, {}).setdefault(rank, []).append(Column(position, heading, unit))
    return {field: ranks[min(ranks)] for field, ranks in ranked.items()}


def one_column_each(headings: Sequence[str]) -> dict[str, Column]:
    """As `find_columns`, for a line that is known to be the header."""
    found = find_columns(headings)
    for first, *others in found.values():
        if any(other.unit == first.unit for other in others):
            raise InputError(f"two columns are headed {first.heading!r}; rename one")
    return {field: columns[0] for field, columns in found.items()}
