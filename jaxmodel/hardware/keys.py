"""Every hardware parameter: its name, unit, bounds and default. A new key is one row here."""

from typing import Literal, NamedTuple

KIB, MIB, GIB = 2**10, 2**20, 2**30

Unit = Literal["count", "bytes", "cycles", "Hz", "B/s", "B/cycle", "1/cycle", "fraction", "mm2", "choice"]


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


def _area(name: str, default: float, meaning: str) -> Key:
    return Key(f"area.{name}", "mm2", 0, 1e4, default, f"Area of {meaning}.")


_TABLE = [
    _count("sms", 1, 16384, 132, "Streaming multiprocessors."),
    Key("clock", "Hz", 1e7, 1e11, 1.98e9, "Core clock. L1, the crossbar and L2 follow it."),
    Key("reference_clock", "Hz", 1e7, 1e11, 1.98e9, "The clock in whose cycles DRAM's delays are counted."),
    _count("capability", 10, 200, 90, "Compute capability, 90 for 9.0. It selects the driver's carve-outs."),
    _cycles("launch.latency", 2400, "Fixed cost of a kernel with flushed caches, as under Nsight Compute.", high=1e6),
    _cycles("launch.warm_latency", 1500, "Fixed cost of a kernel in a plain run.", high=1e6),
    Key("launch.rate", "1/cycle", 1e-3, 1e4, 0.84, "Blocks that the chip starts a cycle.", fit=True),
    _cycles("launch.interval", 107, "Least time between two block starts on one SM."),
    _cycles("launch.turnover", 300, "From a block's last instruction to the first of the block that takes its slot."),
    _count("sm.subcores", 1, 64, 4, "Warp schedulers an SM, each issuing one instruction a cycle."),
    _count("sm.max_warps", 1, 4096, 64, "Resident warps an SM."),
    _count("sm.max_blocks", 1, 4096, 32, "Resident blocks an SM."),
    _count("sm.registers", 1024, 2**24, 65536, "32-bit registers an SM.", step=1024),
    Key("sm.scheduler", "choice", 0, 1, 0, "Greedy then oldest, or loose round robin.", 1, choices=("gto", "lrr")),
    _cycles("sm.branch_latency", 10, "From a taken branch to the issue of its target."),
    _cycles("sm.barrier_latency", 20, "From the last warp's arrival at a barrier to its release."),
    *_pipe("fp32", 128, 4, "single precision"),
    *_pipe("imad", 64, 4, "integer multiply-add"),
    *_pipe("alu", 64, 4, "integer, logic and comparison"),
    *_pipe("fp16", 128, 6, "pairs of halves"),
    *_pipe("fp64", 64, 8, "double precision"),
    *_pipe("xu", 16, 17, "special functions and conversions"),
    *_pipe("tensor", 2048, 26, "dense half-precision multiply-adds on tensor cores (0 lanes: none)", low=0),
    *_pipe("uniform", 64, 10, "the uniform datapath"),
    Key("l1.size", "bytes", KIB, GIB, 256 * KIB, "L1 and shared memory together, an SM.", KIB),
    _count("l1.ways", 1, 65536, 64, "L1 associativity."),
    Key("l1.line", "bytes", 32, 512, 128, "L1 line. Lines fill by 32-byte sectors.", 32),
    _cycles("l1.latency", 33, "From load to use on an L1 hit.", low=1),
    Key("l1.bandwidth", "B/cycle", 1, 65536, 128, "What L1 and shared memory deliver to one SM."),
    _count("l1.mshrs", 1, 2**20, 4096, "Missed sectors in flight an SM."),
    Key("shared.max_size", "bytes", 0, GIB, 228 * KIB, "Most shared memory an SM.", KIB),
    Key("shared.carveout", "bytes", 0, GIB, 0, "Forced size of shared memory; 0 chooses as the driver does.", KIB),
    _count("shared.banks", 1, 1024, 32, "Shared-memory banks of 4 bytes."),
    _cycles("shared.latency", 23, "From a shared load to its use.", low=1),
    Key("crossbar.read_bandwidth", "B/cycle", 1, 65536, 64, "What one SM can receive from L2.", fit=True),
    Key("crossbar.write_bandwidth", "B/cycle", 1, 65536, 32, "What one SM can send to L2.", fit=True),
    Key("l2.size", "bytes", 16 * KIB, 64 * GIB, 60 * MIB, "L2, all partitions together.", 16 * KIB),
    _count("l2.ways", 1, 65536, 16, "L2 associativity."),
    Key("l2.line", "bytes", 32, 512, 128, "L2 line. Lines fill by 32-byte sectors.", 32),
    _count("l2.partitions", 1, 16, 1, "L2 partitions. Each keeps its own copy of what its SMs read."),
    _count("l2.slices", 1, 4096, 96, "L2 slices, each with one atomic unit."),
    _cycles("l2.latency", 270, "From load to use on an L2 hit in the near partition.", low=1),
    Key("l2.bandwidth", "B/cycle", 8, 1e7, 4600, "What L2 delivers to the whole chip.", fit=True),
    _cycles("dram.latency", 680, "From load to use on an L2 miss, in cycles of `reference_clock`.", low=1),
    Key("dram.bandwidth", "B/s", 1e8, 1e16, 4.8e12, "Peak DRAM bandwidth."),
    _fraction("dram.efficiency", 0.95, "Share of the peak that a pure stream can reach.", low=0.1),
    Key("dram.fetch", "bytes", 32, 64, 64, "What one L2 miss fetches.", 32),
    Key("area.scale", "fraction", 1e-3, 1e3, 1, "Multiplies the whole area estimate: the process, and spare units."),
    _area("base", 90, "what no other coefficient covers: host links, video, the front end"),
    _area("sm", 0.4, "an SM, beyond the parts below"),
    _area("subcore", 0.08, "a warp scheduler"),
    _area("slot", 0.0015, "a slot for a resident warp or block"),
    _area("fp32_lane", 0.003, "a single-precision lane"),
    _area("fp64_lane", 0.006, "a double-precision lane"),
    _area("tensor_lane", 0.0002, "a tensor lane"),
    _area("other_lane", 0.001, "a lane of any other pipe"),
    _area("sram", 1.2, "a MiB of L1, shared memory or registers"),
    _area("l1_bandwidth", 0.001, "a byte a cycle from an SM's L1"),
    _area("l2", 1.5, "a MiB of L2"),
    _area("l2_bandwidth", 0.02, "a byte a cycle from L2, with its crossbar"),
    _area("dram_bandwidth", 25, "the controllers and pads for 1 TB/s of DRAM"),
]

KEYS = {key.name: key for key in _TABLE}
