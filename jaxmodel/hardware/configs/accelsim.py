"""GPGPU-Sim's `gpgpusim.config` with Accel-Sim's `trace.config`, or a log that echoes both.

The keys describe the simulator, quirks included, and not the card that it was tuned to.
"""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.hardware.configs import accelsim_quirks as quirks
from jaxmodel.hardware.configs.settings import Absent, Figures, Reading, Rules, Settings, read_text
from jaxmodel.hardware.keys import GIB, KEYS, KIB

_OPTION = re.compile(r'(?<!\S)(-[A-Za-z][\w:]*)\s+("[^"]*"|(?!-[A-Za-z])\S+)')
_CACHE = re.compile(r"(?:[NS]:)?(\d{1,9}):(\d{1,9}):(\d{1,9}),[^,]+,\w:(\d{1,9})\b")


class Cache(NamedTuple):
    sets: int
    line: int
    ways: int
    mshrs: int

    @property
    def size(self) -> int:
        return self.sets * self.line * self.ways


def recognises(text: str) -> bool:
    return bool(re.search(r"^[ \t]*-(gpgpu_|trace_opcode_)", text, re.MULTILINE))


def read(path: Path, text: str) -> Reading:
    options = _options(text)
    timed = any(name.startswith("-trace_opcode") for name in options)
    if "-gpgpu_n_clusters" not in options and (main := path.with_name("gpgpusim.config")).is_file():
        options = _options(read_text(main)) | options
    elif (trace := path.with_name("trace.config")).is_file():
        # The simulator reads trace.config last. A file with trace options of its own was joined with one, then edited.
        beside = _options(read_text(trace))
        options = beside | options if timed else options | beside
    settings = Settings(options)
    settings.require("-gpgpu_n_clusters", "-gpgpu_n_cores_per_cluster")
    figures: Figures = {key: (value, "assumed: as Accel-Sim behaves") for key, value in quirks.BEHAVIOUR.items()}
    figures |= {key: (value, "assumed: fitted to Accel-Sim's RTX 2060") for key, value in quirks.FITTED.items()}
    figures |= settings.figures(RULES)
    for key in quirks.USABLE.keys() & figures.keys():
        value, source = figures[key]
        share = quirks.USABLE[key]
        figures[key] = max(round(float(value) * share), 1), f"{source}, of which {share:.0%} is usable"
    return Reading("Accel-Sim or GPGPU-Sim configuration", int(_capability(settings)), figures)


def _options(text: str) -> dict[str, str]:
    echoed = re.split(r"^(?:DRAM Timing Options|GPGPU-Sim uArch|Processing kernel)", text, maxsplit=1, flags=re.M)[0]
    pairs = _OPTION.findall(re.sub(r"#.*", "", echoed))
    return {name: "".join(value.strip('"').split()) for name, value in pairs}


def _capability(s: Settings) -> float:
    stated = 10 * s.number("-gpgpu_compute_capability_major", 7) + s.number("-gpgpu_compute_capability_minor", 0)
    return min(stated, s.number("-gpgpu_ptx_force_max_capability", 0) or stated)


def _cache(s: Settings, option: str) -> Cache:
    text = s.text(option)
    if text == "none":
        raise Absent(option)
    if not (match := _CACHE.match(text)):
        raise InputError(f"{option} is {text[:60]!r}; expected a cache such as S:4:128:64,L:T:m:L:L,A:256:32,16:0,32")
    return Cache(*map(int, match.groups()))


def _l1(s: Settings) -> Cache:
    return _cache(s, "-gpgpu_cache:dl1")


def _l2(s: Settings) -> Cache:
    return _cache(s, "-gpgpu_cache:dl2")


def _adaptive(s: Settings) -> bool:
    return bool(s.number("-gpgpu_adaptive_cache_config", 0) and s.number("-gpgpu_unified_l1d_size", 0))


def _l1_bypassed(s: Settings) -> bool:
    return s.values.get("-gpgpu_cache:dl1") == "none" or bool(s.number("-gpgpu_gmem_skip_L1D", 0))


def _l1_size(s: Settings) -> float:
    if _adaptive(s):
        return KIB * s.number("-gpgpu_unified_l1d_size")
    return s.number("-gpgpu_shmem_size") + (16 * KIB if s.text("-gpgpu_cache:dl1") == "none" else _l1(s).size)


def _slices(s: Settings) -> float:
    return s.number("-gpgpu_n_mem") * s.number("-gpgpu_n_sub_partition_per_mchannel", 1)


def _hertz(s: Settings, domain: str = "core") -> float:
    return 1e6 * s.number("-gpgpu_clock_domains", field=("core", "crossbar", "l2", "dram").index(domain))


def _timing(s: Settings, unit: str) -> tuple[float, float]:
    """Latency and issue interval of a unit: from trace.config, or else those of PTX mode."""
    if unit == "tensor" and "-trace_opcode_latency_initiation_spec_op_3" in s.values:
        unit = "spec_op_3"
    option = f"-trace_opcode_latency_initiation_{unit}"
    if option in s.values:
        return s.number(option, field=0), s.number(option, field=1)
    unit = {"sp": "fp"}.get(unit, unit)
    latency = f"-ptx_opcode_latency_{unit.replace('tensor', 'tesnor')}"  # the simulator's own spelling
    return s.number(latency, field=0), s.number(f"-ptx_opcode_initiation_{unit}", field=0)


def _latency(s: Settings, unit: str) -> float:
    return _timing(s, unit)[0] + quirks.OPERAND_STAGES


def _lanes(s: Settings, unit: str) -> float:
    """32 x units / interval. With no units of their own, integers run on `sp` and doubles on `sfu`."""
    stand_in = {"int": "sp", "dp": "sfu"}.get(unit, unit)
    units = s.number(f"-gpgpu_num_{unit}_units", 0) or s.number(f"-gpgpu_num_{stand_in}_units")
    return max(round(32 * units / _timing(s, unit)[1]), 1)


def _tensor_lanes(s: Settings) -> float:
    """The simulator charges by the instruction: a step of Volta's 8x8x4 products, or else a whole 16x8x16."""
    units = s.number("-gpgpu_num_tensor_core_units", 0)
    if not units:
        return 0
    interval = _timing(s, "tensor")[1]
    return round(units * (256 if _capability(s) < 75 and interval < 16 else 2048) / interval)


def _l2_latency(s: Settings) -> float:
    return s.number("-gpgpu_l2_rop_latency") * _hertz(s) / _hertz(s, "l2") + quirks.L2_STAGES


def _dram_bandwidth(s: Settings) -> float:
    chips = s.number("-gpgpu_n_mem") * s.number("-gpgpu_n_mem_per_ctrlr", 1)
    return chips * s.number("-gpgpu_dram_buswidth") * s.number("-dram_data_command_freq_ratio", 2) * _hertz(s, "dram")


_UNITS = {"fp32": "sp", "fp16": "sp", "imad": "int", "alu": "int", "constant": "int", "fp64": "dp", "xu": "sfu"}

RULES: Rules = {
    "sms": lambda s: s.number("-gpgpu_n_clusters") * s.number("-gpgpu_n_cores_per_cluster"),
    "clock": _hertz,
    "reference_clock": _hertz,
    "capability": _capability,
    "launch.latency": lambda s: s.number("-gpgpu_kernel_launch_latency", 0),
    "launch.warm_latency": lambda s: s.number("-gpgpu_kernel_launch_latency", 0),
    "launch.drain": _l2_latency,  # a warp ends when its stores are acknowledged
    "icache.preload": lambda s: GIB if s.number("-gpgpu_perfect_inst_const_cache", 0) else 0,
    "sm.subcores": lambda s: s.number("-gpgpu_num_sched_per_core"),
    "sm.max_warps": lambda s: s.number("-gpgpu_shader_core_pipeline", field=0) // 32,
    "sm.max_blocks": lambda s: s.number("-gpgpu_shader_cta"),
    "sm.registers": lambda s: s.number("-gpgpu_shader_registers"),
    "sm.scheduler": lambda s: (
        "gto" if s.text("-gpgpu_scheduler").startswith(("gto", "old", "warp_limiting")) else "lrr"
    ),
    **{f"pipes.{pipe}.lanes": partial(_lanes, unit=unit) for pipe, unit in _UNITS.items()},
    **{f"pipes.{pipe}.latency": partial(_latency, unit=unit) for pipe, unit in _UNITS.items()},
    "pipes.tensor.lanes": _tensor_lanes,
    "pipes.tensor.latency": partial(_latency, unit="tensor"),
    "pipes.uniform.lanes": lambda s: round(32 * s.number("-gpgpu_num_sched_per_core") / _timing(s, "spec_op_4")[1]),
    "sm.special_latency": partial(_latency, unit="int"),
    "l1.size": _l1_size,
    "l1.usable": lambda s: KEYS["l1.usable"].low if s.values.get("-gpgpu_cache:dl1") == "none" else 1,
    "l1.global_loads": lambda s: "none" if _l1_bypassed(s) else "all",
    "l1.ways": lambda s: _l1(s).ways,
    "l1.line": lambda s: _l1(s).line,
    "l1.mshrs": lambda s: _l1(s).mshrs,
    "l1.latency": lambda s: s.number("-gpgpu_l1_latency") + quirks.L1_STAGES,
    "l1.bandwidth": lambda s: 32 * s.number("-gpgpu_l1_banks", 4),
    "shared.max_size": lambda s: s.number("-gpgpu_shmem_size"),
    "shared.carveout": lambda s: 0 if _adaptive(s) else s.number("-gpgpu_shmem_size"),
    "shared.banks": lambda s: s.number("-gpgpu_shmem_num_banks"),
    "shared.latency": lambda s: s.number("-gpgpu_smem_latency") + quirks.OPERAND_STAGES,
    "crossbar.read_bandwidth": lambda s: 32 * _hertz(s, "crossbar") / _hertz(s),
    "crossbar.write_bandwidth": lambda s: 32 * _hertz(s, "crossbar") / _hertz(s),
    "l2.size": lambda s: _slices(s) * _l2(s).size,
    "l2.ways": lambda s: _l2(s).ways,
    "l2.line": lambda s: _l2(s).line,
    "l2.slices": _slices,
    "l2.latency": _l2_latency,
    "l2.bandwidth": lambda s: 32 * _slices(s) * _hertz(s, "l2") / _hertz(s),
    "dram.latency": lambda s: _l2_latency(s) + s.number("-dram_latency") + quirks.DRAM_STAGES,
    "dram.bandwidth": _dram_bandwidth,
}
