"""GPGPU-Sim's `gpgpusim.config` with Accel-Sim's `trace.config`, or a log that echoes both.

The keys describe the simulator, quirks included, and not the card that it was tuned to.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.hardware.configs import accelsim_quirks as quirks
from jaxmodel.hardware.configs.accelsim_options import ignored
from jaxmodel.hardware.configs.settings import LARGEST_FILE, Figures, Reading, Rules, Settings, read_text
from jaxmodel.hardware.keys import GIB, KEYS, KIB

DESCRIPTION = "Accel-Sim or GPGPU-Sim configuration"
_OPTION = re.compile(r'(?<!\S)(-[A-Za-z][\w:]*)\s+("[^"]*"|(?!-[A-Za-z])\S+)')
_END_OF_OPTIONS = re.compile(r"^(?:DRAM Timing Options|GPGPU-Sim uArch|Processing kernel)", re.MULTILINE)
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
    options, remark, is_log = _options(text), "", "Configuration options:" in text
    if len(text) > LARGEST_FILE and not is_log and not _END_OF_OPTIONS.search(text):
        raise InputError("too large for a configuration, which is at most 1 MiB")
    if "-gpgpu_n_clusters" not in options and (main := _companion(path, "gpgpusim.config")):
        options = _options(read_text(main)) | options
    elif is_log:
        pass  # a log echoes all that its run used
    elif trace := _companion(path, "trace.config"):
        # The simulator reads trace.config last. A file with trace options of its own was joined with one, then edited.
        beside = _options(read_text(trace))
        options = beside | options if _reads_traces(options) else options | beside
    elif not _reads_traces(options) and any(name.startswith("-ptx_opcode") for name in options):
        remark = "no trace.config was found, so the pipes have the timing of PTX mode; put one beside it"
    settings = Settings(options)
    settings.require("-gpgpu_n_clusters", "-gpgpu_n_cores_per_cluster")
    figures: Figures = {key: (value, "assumed: as Accel-Sim behaves") for key, value in quirks.BEHAVIOUR.items()}
    figures |= {key: (value, "assumed: fitted to Accel-Sim's RTX 2060") for key, value in quirks.FITTED.items()}
    figures |= settings.figures(RULES)
    for key in quirks.USABLE.keys() & figures.keys():
        value, source = figures[key]
        share = quirks.USABLE[key]
        figures[key] = max(round(float(value) * share), 1), f"{source}, of which {share:.0%} is usable"
    for option, changes in quirks.MODES.items():
        if settings.number(option, 0):
            figures |= {key: (value, f"read from {option}") for key, value in changes.items()}
    capability = _capability(settings)
    return Reading(DESCRIPTION, int(capability), figures, ignored(options, capability), list(settings.absent), remark)


def _companion(path: Path, name: str) -> Path | None:
    """The other file of the pair: beside this one, or where Accel-Sim's checkout keeps it.

    `gpu-simulator/configs/KIND/GPU/trace.config` goes with `gpu-simulator/gpgpu-sim/configs/KIND/GPU/gpgpusim.config`.
    """
    folder = path.resolve().parent
    folders = [path.parent]
    if len(folder.parents) > 3 and folder.parents[1].name == "configs":
        root, tail = folder.parents[2], folder.relative_to(folder.parents[2])
        folders += [root / "gpgpu-sim" / tail] if name == "gpgpusim.config" else [root.parent / tail]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _reads_traces(options: Mapping[str, str]) -> bool:
    return any(name.startswith("-trace_opcode") for name in options)


def _options(text: str) -> dict[str, str]:
    echoed = _END_OF_OPTIONS.split(text, maxsplit=1)[0]
    pairs = _OPTION.findall(re.sub(r"#.*", "", echoed))
    return {name: "".join(value.strip('"').split()) for name, value in pairs}


def _capability(s: Settings) -> float:
    stated = 10 * s.number("-gpgpu_compute_capability_major", 7) + s.number("-gpgpu_compute_capability_minor", 0)
    return min(stated, s.number("-gpgpu_ptx_force_max_capability", 0) or stated)


def _cache(s: Settings, option: str) -> Cache:
    text = s.text(option)
    if text == "none":
        return Cache(sets=4, line=128, ways=32, mshrs=KIB)  # stands in for the keys that then mean nothing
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
    return s.number("-gpgpu_shmem_size") + _l1(s).size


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


def _lanes(s: Settings, unit: str, speedup: int = 1) -> float:
    """32 x units / interval. With no units of their own, integers run on `sp` and doubles on `sfu`."""
    stand_in = {"int": "sp", "dp": "sfu"}.get(unit, unit)
    units = s.number(f"-gpgpu_num_{unit}_units", 0) or s.number(f"-gpgpu_num_{stand_in}_units")
    interval = _timing(s, unit)[1]
    return max(round(32 * units / (interval // speedup or interval)), 1)


def _specialized_units(s: Settings, number: int) -> float:
    option = f"-specialized_unit_{number}"
    return s.number(option, 0, field=0) and s.number(option, field=1)


def _products_a_cycle(s: Settings) -> float:
    """Of an SM. The simulator charges by the instruction, whatever its shape."""
    units = _specialized_units(s, 3)
    if not units and s.number("-gpgpu_tensor_core_avail", 1):
        units = s.number("-gpgpu_num_tensor_core_units", 0)
    return units and units / _timing(s, "tensor")[1]


def _tensor_lanes(s: Settings) -> float:
    """An instruction is taken for a step of Volta's 8x8x4 products, or else a whole 16x8x16."""
    products = _products_a_cycle(s)
    return products and round(products * (256 if _capability(s) < 75 and _timing(s, "tensor")[1] < 16 else 2048))


def _fp64_tensor_rate(s: Settings) -> float:
    key, products = KEYS["pipes.fp64.tensor_rate"], _products_a_cycle(s)
    return min(max(8 * 8 * 4 * products / _lanes(s, "dp"), key.low), key.high) if products else 1


def _uniform_lanes(s: Settings) -> float:
    if "-trace_opcode_latency_initiation_spec_op_4" not in s.values:  # nor has it, then, a unit for them
        return _lanes(s, "int")
    units = _specialized_units(s, 4) or s.number("-gpgpu_num_sched_per_core")
    return max(round(32 * units / _timing(s, "spec_op_4")[1]), 1)


def _instruction_cache(s: Settings) -> float:
    is_perfect = s.number("-gpgpu_perfect_inst_const_cache", 0) or "-gpgpu_cache:il1" not in s.values
    return GIB if is_perfect else _cache(s, "-gpgpu_cache:il1").size


def _port_bandwidth(s: Settings) -> float:
    """A cluster's SMs share one port, which passes a sector in a cycle of the slower of its two clocks."""
    return 32 * min(_hertz(s, "crossbar") / _hertz(s), 1) / s.number("-gpgpu_n_cores_per_cluster")


def _has_l2(s: Settings) -> bool:
    return s.text("-gpgpu_cache:dl2", "") != "none" and not s.number("-gpgpu_cache:dl2_texture_only", 0)


def _l2_latency(s: Settings) -> float:
    """With no L2, even what the smallest one would keep is as far away as DRAM."""
    return _to_l2(s) if _has_l2(s) else _dram_latency(s)


def _to_l2(s: Settings) -> float:
    """Both of the simulator's fixed delays count core cycles, whatever the clocks of L2 and DRAM."""
    return (0 if s.number("-gpgpu_perfect_mem", 0) else s.number("-gpgpu_l2_rop_latency")) + quirks.L2_STAGES


def _dram_latency(s: Settings) -> float:
    if s.number("-gpgpu_perfect_mem", 0):
        return _to_l2(s)
    simple = s.number("-gpgpu_simple_dram_model", 0)
    return _to_l2(s) + s.number("-dram_latency") + (quirks.SIMPLE_DRAM_STAGES if simple else quirks.DRAM_STAGES)


def _dram_bandwidth(s: Settings) -> float:
    """A simple DRAM moves one sector a cycle in each channel, whatever its bus."""
    channel_cycles = s.number("-gpgpu_n_mem") * _hertz(s, "dram")
    if s.number("-gpgpu_simple_dram_model", 0):
        return channel_cycles * 32 * s.number("-gpgpu_simple_dram_clock_multiplier", 1)
    bus = s.number("-gpgpu_n_mem_per_ctrlr", 1) * s.number("-gpgpu_dram_buswidth")
    return channel_cycles * bus * s.number("-dram_data_command_freq_ratio", 2)


def _copies(s: Settings) -> str:
    """Before Accel-Sim 2 a copy's address is cut to 32 bits, so a trace's kernels never find what it left in L2."""
    is_version_2 = any(s.text(option, "") for option in _SINCE_VERSION_2)
    return (
        "fill" if s.number("-gpgpu_perf_sim_memcpy", 1) and (is_version_2 or not _reads_traces(s.values)) else "bypass"
    )


_SINCE_VERSION_2 = ("-gpgpu_n_chiplet_partition", "-gpgpu_lrc_enabled", "-gpgpu_simple_dram_clock_multiplier")
_UNITS = {"fp32": "sp", "fp16": "sp", "imad": "int", "alu": "int", "constant": "int", "fp64": "dp", "xu": "sfu"}

RULES: Rules = {
    "sms": lambda s: s.number("-gpgpu_n_clusters") * s.number("-gpgpu_n_cores_per_cluster"),
    "clock": _hertz,
    "reference_clock": _hertz,
    "capability": _capability,
    "launch.latency": lambda s: s.number("-gpgpu_kernel_launch_latency", 0),
    "launch.warm_latency": lambda s: s.number("-gpgpu_kernel_launch_latency", 0),
    "launch.drain": _to_l2,  # a warp ends when its stores are acknowledged
    "icache.preload": lambda s: GIB if s.number("-gpgpu_perfect_inst_const_cache", 0) else 0,
    "icache.size": _instruction_cache,
    "sm.issue_width": lambda s: s.number("-gpgpu_max_insn_issue_per_warp", 1),
    "sm.subcores": lambda s: s.number("-gpgpu_num_sched_per_core"),
    "sm.max_warps": lambda s: s.number("-gpgpu_shader_core_pipeline", field=0) // 32,
    "sm.max_blocks": lambda s: s.number("-gpgpu_shader_cta"),
    "sm.registers": lambda s: s.number("-gpgpu_shader_registers"),
    "sm.scheduler": lambda s: (
        "gto" if s.text("-gpgpu_scheduler").startswith(("gto", "old", "warp_limiting")) else "lrr"
    ),
    **{f"pipes.{pipe}.lanes": partial(_lanes, unit=unit) for pipe, unit in _UNITS.items()},
    **{f"pipes.{pipe}.latency": partial(_latency, unit=unit) for pipe, unit in _UNITS.items()},
    "pipes.fp16.lanes": lambda s: _lanes(s, "sp", speedup=1 + _reads_traces(s.values)),
    "pipes.fp64.tensor_rate": _fp64_tensor_rate,
    "pipes.tensor.lanes": _tensor_lanes,
    "pipes.tensor.latency": lambda s: _latency(s, "tensor") if _products_a_cycle(s) else 1,
    "pipes.uniform.lanes": _uniform_lanes,
    "sm.special_latency": partial(_latency, unit="int"),
    "l1.size": _l1_size,
    "l1.usable": lambda s: KEYS["l1.usable"].low if s.values.get("-gpgpu_cache:dl1") == "none" else 1,
    "l1.global_loads": lambda s: "none" if _l1_bypassed(s) else "all",
    "l1.ways": lambda s: _l1(s).ways,
    "l1.line": lambda s: _l1(s).line,
    "l1.mshrs": lambda s: _l1(s).mshrs,
    "l1.latency": lambda s: s.number("-gpgpu_l1_latency") + quirks.L1_STAGES,
    "l1.bandwidth": lambda s: 32 * s.number("-gpgpu_l1_banks", 1 if "-gpgpu_cache:dl1" in s.values else None),
    "shared.max_size": lambda s: s.number("-gpgpu_shmem_size"),
    "shared.carveout": lambda s: 0 if _adaptive(s) else s.number("-gpgpu_shmem_size"),
    "shared.banks": lambda s: s.number("-gpgpu_shmem_num_banks"),
    "shared.latency": lambda s: s.number("-gpgpu_smem_latency") + quirks.OPERAND_STAGES,
    "crossbar.read_bandwidth": _port_bandwidth,
    "crossbar.write_bandwidth": _port_bandwidth,
    "l2.size": lambda s: _slices(s) * _l2(s).size if _has_l2(s) else KEYS["l2.size"].low,
    "l2.copies": _copies,
    "l2.partitions": lambda s: s.number("-gpgpu_n_chiplet_partition", 1),
    "l2.ways": lambda s: _l2(s).ways,
    "l2.line": lambda s: _l2(s).line,
    "l2.slices": _slices,
    "l2.latency": _l2_latency,
    "l2.bandwidth": lambda s: 32 * _slices(s) * _hertz(s, "l2") / _hertz(s),
    "dram.latency": _dram_latency,
    "dram.bandwidth": _dram_bandwidth,
}
