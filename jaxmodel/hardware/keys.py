"""Every hardware parameter: its name, unit, bounds and default. A new key is one row here."""

import re
from typing import Literal, NamedTuple, get_args

from jaxmodel.errors import InputError

KIB, MIB, GIB = 2**10, 2**20, 2**30

Unit = Literal[
    "count", "bytes", "cycles", "Hz", "B/s", "B/cycle", "1/cycle", "fraction", "mm2", "pJ", "W", "V", "choice"
]

# What an architect can choose; one of the model's own constants; or a label, a unit or a price.
Role = Literal["design", "constant", "label"]


class Key(NamedTuple):
    name: str
    unit: Unit
    low: float
    high: float
    default: float  # what a spec gets when it is silent
    meaning: str
    step: float = 0  # buildable values are multiples of this; 0 for a continuous key
    fit: bool = False  # only measurement can tell it, so `calibrate` fits it by default
    choices: tuple[str, ...] = ()  # names of the values 0, 1, ...
    role: Role = "design"


def _count(name: str, low: float, high: float, default: float, meaning: str, step: float = 1) -> Key:
    return Key(name, "count", low, high, default, meaning, step)


def _cycles(name: str, default: float, meaning: str, low: float = 0, high: float = 1e5) -> Key:
    return Key(name, "cycles", low, high, default, meaning, fit=True)


def _fraction(name: str, default: float, meaning: str, low: float = 0, high: float = 1) -> Key:
    return Key(name, "fraction", low, high, default, meaning, fit=True)


def _pipe(name: str, lanes: float, latency: float, serves: str, low: float = 1) -> list[Key]:
    return [
        _count(f"pipes.{name}.lanes", low, 65536, lanes, f"Results a cycle an SM: {serves}."),
        _cycles(f"pipes.{name}.latency", latency, f"From issue to a dependent issue: {serves}.", low=1),
    ]


def _choice(name: str, choices: tuple[str, ...], meaning: str) -> Key:
    return Key(name, "choice", 0, len(choices) - 1, 0, meaning, 1, choices=choices)


def _rate(name: str, default: float, meaning: str) -> Key:
    return Key(name, "fraction", 1 / 64, 64, default, meaning)


def _area(name: str, default: float, meaning: str) -> Key:
    return Key(f"area.{name}", "mm2", 0, 1e4, default, f"Area of {meaning}.", role="label")


def _energy(name: str, default: float, event: str) -> Key:
    return Key(f"energy.{name}", "pJ", 0, 1e6, default, f"Energy of {event}.", role="label")


def _interval(name: str, default: float, when: str) -> Key:
    return Key(f"interval.{name}", "fraction", 0, 4, default, f"Half-width of the interval {when}.", role="label")


def _label(name: str, unit: Unit, low: float, high: float, default: float, meaning: str, step: float = 0) -> Key:
    return Key(name, unit, low, high, default, meaning, step, role="label")


_TABLE = [
    _count("sms", 1, 16384, 132, "Streaming multiprocessors."),
    Key("clock", "Hz", 1e7, 1e11, 1.98e9, "Core clock."),
    _label("reference_clock", "Hz", 1e7, 1e11, 1.98e9, "The clock in whose cycles DRAM's delays are counted."),
    _label("reference_l2_latency", "cycles", 1, 1e5, 270, "The `l2.latency` that is part of `dram.latency`."),
    _label(
        "reference_distance", "fraction", 0, 64, 0, "Octaves by which a calibrated card lies outside the fitted ones."
    ),
    _label("reference_l2_size", "bytes", 16 * KIB, 64 * GIB, 60 * MIB, "The L2 of which `l2.dirty_share` is a share."),
    _label(
        "capability", "count", 10, 200, 90, "Compute capability, 90 for 9.0. It selects the driver's carve-outs.", 1
    ),
    _cycles("launch.latency", 3000, "Fixed cost of a kernel with flushed caches, as under Nsight Compute.", high=1e6),
    _cycles("launch.warm_latency", 1500, "Fixed cost of a kernel in a plain run.", high=1e6),
    _fraction("launch.off_chip_share", 0, "Share of those two that keeps its nanoseconds when the clock changes."),
    Key("launch.rate", "1/cycle", 1e-3, 1e4, 0.9, "Blocks that the chip starts a cycle.", fit=True),
    _cycles("launch.interval", 107, "Least time between two block starts on one SM."),
    _cycles("launch.turnover", 300, "From a block's last instruction to the first of the block that takes its slot."),
    _cycles("launch.drain", 1000, "To flush a kernel's stores when it ends."),
    _count("sm.subcores", 1, 64, 4, "Warp schedulers an SM."),
    _count("sm.issue_width", 1, 8, 1, "Instructions that a scheduler can issue a cycle."),
    _count("sm.max_warps", 1, 4096, 64, "Resident warps an SM."),
    _count("sm.max_blocks", 1, 4096, 32, "Resident blocks an SM."),
    _count("sm.registers", 1024, 2**24, 65536, "32-bit registers an SM.", step=1024),
    _choice("sm.allocation", ("cuda", "packed"), "How blocks get registers and shared memory. GPGPU-Sim packs them."),
    _choice("sm.scheduler", ("gto", "lrr"), "Greedy then oldest, or loose round robin."),
    _cycles("sm.branch_latency", 5, "From a branch to the warp's next instruction.", low=1),
    _cycles("sm.jump_latency", 5, "What a branch costs more when it is taken."),
    _cycles("sm.diverge_latency", 10, "From a branch that splits a warp to the next instruction.", low=1),
    _cycles("sm.fence_latency", 500, "From a memory fence across the GPU to the next instruction.", low=1),
    _cycles("sm.converge_latency", 10, "From a point of reconvergence to the next instruction.", low=1),
    _cycles("sm.predicate_latency", 13, "From a comparison to a branch or guard that uses it."),
    _cycles("sm.special_latency", 25, "To read a special register, such as the thread's index."),
    _cycles("sm.release_latency", 15, "Until a load or store has read its registers, and they may be written."),
    _cycles("sm.barrier_latency", 20, "From the last warp's arrival at a barrier to its release.", low=1),
    _cycles("sm.barrier_arrival", 1, "What each warp of the block adds to that."),
    _cycles("sm.cluster_latency", 200, "What a barrier across a cluster of blocks takes more."),
    _cycles("sm.bank_conflict", 1, "Issue time lost when two operands come from one register bank.", high=4),
    Key("icache.size", "bytes", KIB, GIB, 128 * KIB, "Instruction cache of an SM.", KIB),
    _cycles("icache.latency", 100, "What a jump into code that has not yet run takes more."),
    Key("icache.prefetch", "bytes", 16, GIB, 900, "Code that an SM has in flight while it misses.", fit=True),
    *_pipe("fp32", 128, 4, "single precision"),
    *_pipe("imad", 64, 4, "integer multiply-add"),
    *_pipe("alu", 64, 4, "integer, logic and comparison"),
    *_pipe("fp16", 128, 6, "pairs of halves"),
    _rate("pipes.fp16.bf16_rate", 1, "Rate of bfloat16 arithmetic, over that of half precision."),
    *_pipe("fp64", 64, 8, "double precision"),
    _fraction("pipes.fp64.efficiency", 1, "Share of the lanes' rate that is reached. A narrow unit idles.", low=0.05),
    _rate("pipes.fp64.tensor_rate", 2, "Rate of double-precision matrix products, over that of the lanes."),
    Key(
        "pipes.fp64.conversion_slots",
        "fraction",
        0,
        16,
        1,
        "Turns of this pipe that a 64-bit conversion also takes.",
        fit=True,
    ),
    *_pipe("xu", 16, 17, "special functions and conversions"),
    _cycles("pipes.xu.dispatch", 1, "Issue time that each of those takes beyond its own cycle.", high=16),
    *_pipe("tensor", 2048, 26, "dense half-precision multiply-adds on tensor cores (0 lanes: none)", low=0),
    _rate("pipes.tensor.fp32_rate", 1, "Rate of products that sum in single precision, over that of the lanes."),
    _fraction("pipes.tensor.efficiency", 1, "Share of the tensor rate that a single warp's products reach.", low=0.05),
    *_pipe("uniform", 64, 6, "the uniform datapath"),
    *_pipe("constant", 16, 30, "indexed constant loads"),
    _count("pipes.lsu.lanes", 1, 65536, 32, "Lanes of loads, stores and shuffles that an SM accepts a cycle."),
    _count("pipes.texture.lanes", 1, 65536, 4, "Texture fetches that an SM filters a cycle."),
    Key("l1.size", "bytes", KIB, GIB, 256 * KIB, "L1 and shared memory together, an SM.", KIB),
    _count("l1.ways", 1, 65536, 64, "L1 associativity."),
    Key("l1.line", "bytes", 32, 512, 128, "L1 line. Lines fill by 32-byte sectors.", 32),
    _choice("l1.global_loads", ("all", "read_only", "none"), "The global loads that L1 keeps. The rest go to L2."),
    _cycles("l1.latency", 33, "From load to use on an L1 hit.", low=1),
    Key("l1.bandwidth", "B/cycle", 1, 65536, 128, "What L1 and shared memory deliver to one SM."),
    _fraction("l1.in_flight", 0.5, "Share of L1's lines that can be waiting for their data.", low=0.01),
    _count("l1.mshrs", 1, 2**20, 4096, "Missed sectors in flight an SM."),
    Key("shared.max_size", "bytes", 0, GIB, 228 * KIB, "Most shared memory an SM.", KIB),
    Key("shared.carveout", "bytes", 0, GIB, 0, "Forced size of shared memory; 0 chooses as the driver does.", KIB),
    _count("shared.banks", 1, 1024, 32, "Shared-memory banks of 4 bytes."),
    _cycles("shared.latency", 23, "From a shared load to its use.", low=1),
    _cycles("tma.latency", 170, "What a bulk copy takes beyond a load of its last line."),
    Key("crossbar.read_bandwidth", "B/cycle", 1, 65536, 64, "What one SM can receive from L2.", fit=True),
    Key("crossbar.write_bandwidth", "B/cycle", 1, 65536, 32, "What one SM can send to L2.", fit=True),
    Key("crossbar.header", "bytes", 0, 1024, 32, "Byte mask sent with a narrow store's or an atomic's line.", fit=True),
    Key("crossbar.request_rate", "1/cycle", 1e-3, 1e5, 1, "Lines that one SM can ask of L2 a cycle.", fit=True),
    Key(
        "l2.clock", "Hz", 1e7, 1e11, 1e11, "Highest clock of L2 and the crossbar, in whose cycles their figures count."
    ),
    _fraction(
        "l2.clock_ratio", 1, "Most cycles of L2 in one of the core: a slower core takes L2 down.", low=1, high=100
    ),
    Key("l2.size", "bytes", 16 * KIB, 64 * GIB, 60 * MIB, "L2, all partitions together.", 16 * KIB),
    _count("l2.ways", 1, 65536, 16, "L2 associativity."),
    Key("l2.line", "bytes", 32, 512, 128, "L2 line. Lines fill by 32-byte sectors.", 32),
    _choice("l2.copies", ("fill", "bypass"), "Whether a copy from the host leaves its data in a warm L2."),
    _count("l2.partitions", 1, 16, 1, "L2 partitions. Each keeps its own copy of what its SMs read."),
    _count("l2.slices", 1, 4096, 96, "L2 slices, each with one atomic unit."),
    _cycles("l2.latency", 270, "From load to use on an L2 hit in the near partition.", low=1),
    Key("l2.bandwidth", "B/cycle", 8, 1e7, 4600, "What L2 delivers to the whole chip.", fit=True),
    _cycles("l2.far_latency", 200, "What a hit in another partition takes more."),
    _cycles("l2.atomic_interval", 3.5, "Time between two floating-point atomics on one address."),
    _cycles("l2.hot_atomic_interval", 1.2, "A slice's time for a sector of atomics that it has just modified."),
    _fraction("l2.double_atomic_cost", 2, "The same for atomics on doubles, over that.", high=64),
    _cycles("l2.modify_interval", 2.7, "A slice's time for a sector of atomics, on any line."),
    _cycles("l2.request_interval", 0.5, "A slice's time to look up a line that is read."),
    _cycles("l2.partial_line_interval", 2, "A slice's time for a store's line, if it writes part of a sector."),
    _cycles("l2.partial_sector_interval", 1, "What each such sector adds to that."),
    _cycles("dram.latency", 680, "From load to use on an L2 miss, in cycles of `reference_clock`.", low=1),
    Key("dram.bandwidth", "B/s", 1e8, 1e16, 4.8e12, "Peak DRAM bandwidth."),
    _fraction("dram.efficiency", 0.95, "Share of the peak that a pure stream can reach.", low=0.1),
    Key("dram.fetch", "bytes", 32, 64, 64, "What one L2 miss fetches.", 32),
    _choice(
        "dram.partial_writes", ("fill", "mask"), "A sector that is written in part is read first, for ECC, or masked."
    ),
    Key("host.bandwidth", "B/s", 1e6, 1e15, 25e9, "What the link to the host delivers, each way.", fit=True),
    _interval("base", 0.2, "for any kernel"),
    _interval("memory", 0.15, "if all the time goes to memory beyond L1"),
    _interval("atomics", 0.4, "if all the time goes to atomics"),
    _interval("imbalance", 0.4, "if one warp or block does all the work"),
    _interval("cache_edge", 0.8, "if all misses hang on a cache's exact size"),
    _interval("sample", 0.05, "if hardly any block was traced"),
    _interval("coupled", 0.15, "where warps use TMA, `wgmma`, mbarriers or named barriers"),
    _interval("distance", 0.1, "for each octave beyond the cards that were measured"),
    _label("area.scale", "fraction", 1e-3, 1e3, 1, "Multiplies the whole area estimate: the process, and spare units."),
    _area("base", 70, "what no other coefficient covers: links between GPUs, video, the front end"),
    _area("sm", 0.2, "an SM, beyond the parts below"),
    _area("subcore", 0.08, "a warp scheduler, for each instruction that it can issue a cycle"),
    _area("slot", 0.0015, "a slot for a resident warp or block"),
    _area("fp32_lane", 0.003, "a single-precision lane"),
    _area("fp64_lane", 0.006, "a double-precision lane"),
    _area("tensor_lane", 0.0002, "a tensor lane"),
    _area("other_lane", 0.001, "a lane of any other pipe"),
    _area("texture_lane", 0.02, "a texture lane"),
    _area("sram", 1.2, "a MiB of L1, shared memory, registers or instruction cache"),
    _area("bank", 0.002, "a bank of shared memory"),
    _area("way", 0.0002, "a way of an L1, or of a slice of L2"),
    _area("mshr", 0.00001, "an MSHR"),
    _area("port", 0.0005, "a byte a cycle between an SM and the crossbar"),
    _area("l1_bandwidth", 0.001, "a byte a cycle from an SM's L1"),
    _area("l2", 1.5, "a MiB of L2"),
    _area("l2_bandwidth", 0.02, "a byte a cycle from L2, with its crossbar"),
    _area("l2_slice", 0.1, "a slice of L2, beyond its data"),
    _area("l2_partition", 2, "a partition of L2"),
    _area("dram_bandwidth", 25, "the controllers and pads for 1 TB/s of DRAM"),
    _area("host_bandwidth", 0.2, "the link for 1 GB/s to the host"),
    _area("launch_rate", 2, "what starts one block a cycle"),
    Key("power.limit", "W", 0, 1e6, 0, "The clock falls until a kernel draws no more than this. 0: no limit."),
    _label("power.idle", "W", 0, 1e5, 25, "What the board draws whatever its clock."),
    _label("power.dram_idle", "W", 0, 1e5, 8, "What idle DRAM adds to that, for each TB/s of its peak."),
    _label("power.leakage", "W", 0, 100, 0.04, "Leakage at 1 V, for each mm2 before `area.scale`."),
    _label("power.min_voltage", "V", 0.1, 5, 0.7, "The core's voltage at low clocks."),
    _label("power.knee_clock", "Hz", 1e7, 1e11, 1.2e9, "The clock from which the voltage rises."),
    _label("power.voltage_slope", "V", 0, 10, 0.5, "What each GHz beyond that adds to the voltage."),
    _label("energy.scale", "fraction", 1e-3, 1e3, 1, "Multiplies each energy on the chip, stated at 1 V: the process."),
    _label("energy.size_exponent", "fraction", 0, 2, 0.4, "An access takes energy as its array's size to this power."),
    _energy("idle_clock", 12, "a cycle of the clock, for each mm2 of the chip"),
    _energy("busy_clock", 60, "a cycle of the clock, for each mm2 of the SMs that have blocks"),
    _energy("issue", 60, "fetching, decoding and issuing a warp's instruction"),
    _energy("registers", 3, "an active lane's operands, among 65,536 registers"),
    _energy("fp32", 2.5, "a single-precision result"),
    _energy("imad", 2.5, "an integer multiply-add"),
    _energy("alu", 1.2, "an integer or logical result"),
    _energy("fp16", 2, "a pair of half-precision results"),
    _energy("fp64", 12, "a double-precision result"),
    _energy("xu", 8, "a special function or conversion"),
    _energy("tensor", 0.7, "a half-precision multiply-add on tensor cores"),
    _energy("shared", 300, "a wavefront of shared memory, in an L1 of 256 KiB"),
    _energy("l1", 100, "a sector in an L1 of 256 KiB"),
    _energy("crossbar", 400, "a sector between an SM and L2, on a chip of 800 mm2"),
    _energy("l2", 300, "a sector in an L2 of 32 MiB"),
    _energy("dram", 55, "a byte of DRAM, with its interface. Neither `energy.scale` nor the voltage acts on it"),
]

# The model's own constants: they are fitted, and no architect chooses them.
_CONSTANTS = [
    _fraction("launch.queue", 1, "What a block queues to start on an SM at half the rate, in intervals.", high=4),
    _fraction("launch.lockstep", 0.5, "How far blocks that start together stay in step, all loading, then computing."),
    Key("launch.lockstep_waits", "fraction", 0, 16, 3, "Misses that such blocks sit out together first.", fit=True),
    _fraction("sm.queue", 1, "What a burst of instructions queues at half load, over its own time.", high=4),
    _fraction("sm.early_release", 0.5, "Share of the room that ended warps leave which new blocks can use."),
    _fraction("sm.sleep", 1, "How long `__nanosleep` lasts, over the time that it asks for.", high=2),
    _fraction("sm.crowding", 0.5, "Share of its neighbours' work that a long block sits out."),
    Key("icache.preload", "bytes", 0, GIB, 16 * KIB, "Code that the launch itself brings in.", fit=True),
    _fraction("l1.queue", 0.35, "What a burst of wavefronts queues at half load, over its own time.", high=4),
    _fraction("l1.in_order", 0.2, "Share of a miss's latency that a hit behind it waits."),
    _fraction("l1.fill_cost", 0.3, "Wavefronts that a missed line takes when its data comes.", high=4),
    _fraction("l1.store_cost", 1, "Wavefronts that each line of a store takes on its way out.", high=4),
    _fraction("l1.usable", 0.9, "Share of L1 that its replacement policy keeps as true LRU would.", low=0.1),
    _fraction("l1.scatter", 0.7, "How unevenly L1's sets fill: octaves of capacity, with one way.", high=4),
    _fraction("crossbar.queue", 0.4, "What a burst of transfers queues at half load, over its own time."),
    _fraction("l2.replication", 0.8, "Room that a copy in another partition keeps, over its original's.", high=2),
    _fraction("l2.merging", 0.4, "Share of repeated bulk loads that join another SM's request ahead of L2."),
    _fraction("l2.remote_cost", 1.2, "Bandwidth that a read between partitions takes, over a near one's.", high=8),
    _fraction("l2.write_cost", 1.3, "Bandwidth that a written sector takes, over that of a read one.", high=8),
    _fraction(
        "l2.dirty_share",
        0.47,
        "Share of `reference_l2_size` that may hold data not yet written to DRAM.",
        low=0.001,
    ),
    _cycles("l2.jitter", 150, "How much a wait beyond L1 varies from one warp to another."),
    _cycles("l2.spread", 25, "What a wait on L2 takes more for each factor e in the lines of a request."),
    _cycles("l2.queue", 20, "What a wait queues for L2 at half its bandwidth."),
    _fraction("l2.scatter", 0.7, "How unevenly L2's sets fill: octaves of capacity, with one way.", high=4),
    Key("l2.cold_dirty", "bytes", 0, GIB, 2.25 * MIB, "What the profiler's flush leaves dirty in a cold L2."),
    _fraction("dram.head_start", 0.25, "Share of the off-chip latency saved by joining a fetch that another SM began."),
    _fraction("dram.turnaround", 0.08, "Time lost between reads and writes, when they are equally many.", high=2),
    _cycles("dram.spread", 70, "What a wait on DRAM takes more for each factor e in its lines."),
    _cycles("dram.queue", 80, "What a wait queues for DRAM at half its bandwidth."),
    _cycles("dram.mixed_queue", 120, "What it queues more when writes are as many as reads."),
    _fraction("dram.scatter", 0.15, "Time lost when each 512 bytes are fetched in two visits, not one.", high=4),
]
_TABLE += [key._replace(role="constant") for key in _CONSTANTS]

KEYS = {key.name: key for key in _TABLE}
BUILT_IN = len(KEYS)  # users' keys follow these


def add_key(name: str, unit: Unit, low: float, high: float, default: float, meaning: str, *, fit: bool = False) -> None:
    """Add a hardware key for a mechanism of your own. Every GPU has it from now on, at `default` unless it is set.

    Args:
        name: Dotted, in lower case: "tlb.latency". Adding your own key again replaces it.
        unit: "count", "bytes", "cycles", "Hz", "B/s", "B/cycle", "1/cycle" or "fraction".
        low, high: The bounds of its values.
        default: Its value where a spec is silent.
        meaning: A sentence for tables and the page.
        fit: Whether `calibrate` fits it by default.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*(\.[a-z0-9_]+){1,3}", name):
        raise InputError(f"{name!r} is no name for a key: write it dotted and in lower case, as in 'tlb.latency'")
    if any(f"{name}.".startswith(f"{key.name}.") or key.name.startswith(f"{name}.") for key in _TABLE):
        raise InputError(f"{name} clashes with a key that jaxmodel has; choose another name")
    if unit not in get_args(Unit) or unit == "choice":
        raise InputError(f"{name}: unknown unit {unit!r}; see help(jaxmodel.add_key)")
    if not 0 <= low <= default <= high:
        raise InputError(f"{name}: it needs 0 <= low <= default <= high, not {low}, {default}, {high}")
    KEYS[name] = Key(name, unit, low, high, default, meaning, step=float(unit in ("count", "bytes")), fit=fit)


def added_keys() -> tuple[Key, ...]:
    return tuple(KEYS.values())[BUILT_IN:]
