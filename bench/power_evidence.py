"""The measured watts that the power keys are fitted to and judged by, each with the events of its launch."""

from collections import defaultdict
from typing import NamedTuple

import jax
import numpy as np
from evidence import SHARED, read

import jaxmodel as jm
from jaxmodel.model.energy import LANE_PIPES, Activity, activity
from jaxmodel.names import short_name

POWER = SHARED / "programs/power"
GV100_CLOCK = 1.417e9  # as AccelWattch's paper states it, recalled
# The first two are other cards than the specs': the nearest that are shipped, with their SMs and bytes a memory clock.
CLOCKED = {"GTX1080Ti": ("gtx1080", 28, 88), "GTX980": ("gtxtitanx", 16, 64), "P100": ("p100", 56, 1024)}
CLOCKED |= {"V100": ("v100", 80, 1024)}
ROOFLINE = {"A100-SXM4-40GB": ("a100", 1555e9), "A40": ("a40", 696e9), "L40": ("l40", 864e9)}
ROOFLINE |= {"GH200": ("h200", 4023e9)}
IDLE = {"yz8": "a100", "netsres117": "a100", "h100": "h100"}
THINNING = 11  # of the two GeForce cards' 2,430 rows, one in so many is used
IMAD_SHARE = 0.35  # of integer instructions, assumed: counters do not tell the two pipes apart
WITH_REGISTERS = 0.85  # of the lanes that issue: the rest branch, or their predicate is off. About that in our traces.
LAUNCH_GAP = 5e-6  # s between the launches of a loop, which a profiler's times leave out. Assumed.
ROOFLINE_FOLDS = 5


class Row(NamedTuple):
    series: str
    gpu: str
    program: str  # cross-validation leaves all its rows out together, on every card; "" is never left out
    name: str
    settings: dict
    events: Activity
    seconds: float
    watts: float


def events_of(instructions=0, memory_lanes=0, shared=0, l1=0, l2=0, dram=0, busy=1, **lanes):
    lanes = dict.fromkeys(LANE_PIPES, 0) | lanes
    return Activity(instructions, sum(lanes.values()) + memory_lanes, lanes, 0, shared, l1, l2, dram, busy)


def _program(name):
    """The same name for one program in every table."""
    name = name.lower().removeprefix("parboil_")
    for family in ("backprop", "matrixmul", "scan", "convolution", "srad"):
        if name.startswith(family):
            return family
    return name.rpartition("_k")[0] or name


def across_clocks():
    """Before Volta, a load's transactions count twice, and `sm_efficiency` is missing but for what the grid tells."""
    for index, row in enumerate(read(POWER / "clocks.csv")):
        gpu, sms, bus = CLOCKED[row["gpu"]]
        if gpu.startswith("gtx") and index % THINNING:
            continue
        count = defaultdict(float, {name: float(text) for name, text in list(row.items())[6:] if text})
        blocks = np.prod([int(size) for size in row["grid_block"].split(")")[0].strip("(").split()])
        shared = count["shared_load_transactions"] + count["shared_store_transactions"]
        l1 = count["gld_transactions"] / (1 if gpu == "v100" else 2) + count["gst_transactions"]
        memory_lanes = 32 * min(shared + l1 / 4, count["inst_executed"] / 2)
        lanes = 32 * WITH_REGISTERS * count["inst_executed"] * count["warp_execution_efficiency"]
        others = lanes - memory_lanes - count["inst_integer"] - count["inst_fp_32"] - count["inst_fp_64"]
        events = events_of(
            instructions=count["inst_executed"],
            memory_lanes=memory_lanes,
            shared=shared,
            l1=max(l1, count["tex_cache_transactions"] - shared * (gpu == "v100")),  # textures, and Volta's shared
            l2=count["l2_read_transactions"] + count["l2_write_transactions"],
            dram=count["dram_read_transactions"] + count["dram_write_transactions"],
            busy=count["sm_efficiency"] or min(blocks / sms, 1),
            fp32=max(count["inst_fp_32"] - count["flop_count_sp_special"], 0),
            xu=count["flop_count_sp_special"],
            fp64=count["inst_fp_64"],
            imad=IMAD_SHARE * count["inst_integer"],
            alu=(1 - IMAD_SHARE) * count["inst_integer"] + max(others, 0),  # moves, selects and conversions
        )
        settings = {"sms": sms, "clock": 1e6 * count["core_mhz"], "dram.bandwidth": 1e6 * count["mem_mhz"] * bus}
        name, seconds = row["program"], count["time_ms"] / 1e3 + LAUNCH_GAP
        events = events._replace(busy=events.busy * (1 - LAUNCH_GAP / seconds))
        yield Row("clocks", gpu, _program(name), name, settings, events, seconds, count["power_w"])


def gv100_counters(clocked, traced=()):
    """These counters give the instructions, and not their pipes. A kernel's mix is that of our trace of it, or else the
    mean of the V100's programs."""
    typical, own = [row.events for row in clocked if row.gpu == "v100"], {row.name: [row.events] for row in traced}
    for row in read(POWER / "gv100-kernels.csv"):
        if not row["Elapsed_Cycles"]:
            continue
        known = own.get(row["name"], typical)
        mix = {pipe: np.mean([each.lanes[pipe] / each.instructions for each in known]) for pipe in LANE_PIPES}
        count = {name: float(text) for name, text in list(row.items())[6:]}
        cycles, busy = count["Elapsed_Cycles"], 1 - count["Num_Idle_SMs"] / 80
        instructions = count["Pipeline_Duty"] * 4 * 80 * cycles
        l1 = count["L1_RH"] + count["L1_RM"] + count["L1_WH"] + count["L1_WM"]
        l2 = count["L2_RH"] + count["L2_RM"] + count["L2_WH"] + count["L2_WM"]
        events = events_of(
            instructions=instructions * busy,
            memory_lanes=32 * min(count["SHRD_ACC"] + l1 / 4, instructions / 2),
            shared=count["SHRD_ACC"],
            l1=max(l1, l2),
            l2=l2,
            dram=count["DRAM_Rd"] + count["DRAM_Wr"],
            busy=busy,
            **{pipe: share * instructions * busy for pipe, share in mix.items()},
        )
        name, settings = row["name"], {"clock": GV100_CLOCK}
        yield Row(
            "counters", "gv100", _program(name), name, settings, events, cycles / GV100_CLOCK, float(row["power_w"])
        )


def gv100_traces(folder):
    """Our own prediction of all but the power keys. `folder` holds the first launch of each kernel that we can run."""
    profile = jm.profile(folder)
    prediction = jax.device_get(jm.predict(profile, jm.gpu("gv100").set({"clock": GV100_CLOCK}), warm=True))
    events = jax.device_get(activity(profile.arrays, prediction.traffic, prediction.cycle_stack, prediction.cycles))
    for row in read(POWER / "gv100-kernels.csv"):
        symbol = row["Kernel"] or "_Z14dynproc_kernel"  # pathfinder's row has no counters
        name, settings = row["name"], {"clock": GV100_CLOCK}
        for index, kernel in enumerate(profile.kernels):
            if short_name(kernel.launch.name) == short_name(symbol) or symbol in kernel.launch.name:
                own = jax.tree.map(lambda leaf, index=index: float(leaf[index]), events)
                seconds = float(prediction.seconds[index])
                yield Row("traces", "gv100", _program(name), name, settings, own, seconds, float(row["power_w"]))
                break


def roofline():
    """A second of the median card. A trip of a warp is four loads, 2 n FFMAs, four adds, and six more instructions."""
    cards = defaultdict(list)
    for row in read(POWER / "roofline.csv"):
        cards[row["gpu"], int(row["n_fma"])].append([float(row[name]) for name in ("gb_s", "mhz", "power_w")])
    for card, (gpu, bandwidth) in ROOFLINE.items():
        depths = sorted(depth for name, depth in cards if name == card)
        for index, depth in enumerate(depths):
            gb_s, mhz, watts = np.median(cards[card, depth], axis=0)
            sectors = gb_s * 1e9 / 32
            trips = sectors / 16
            events = events_of(
                instructions=trips * (2 * depth + 14),
                memory_lanes=32 * 4 * trips,
                l1=sectors,
                l2=sectors,
                dram=sectors,
                fp32=32 * trips * (2 * depth + 4),
                alu=32 * 5 * trips,
            )
            program = f"roofline {index * ROOFLINE_FOLDS // len(depths)}"  # neighbours say much the same
            settings = {"clock": mhz * 1e6, "dram.bandwidth": bandwidth}
            yield Row("roofline", gpu, program, f"{depth} FMAs", settings, events, 1.0, watts)


def idle():
    for row in read(POWER / "idle.csv")[1::4]:
        settings = {"clock": float(row["mhz"]) * 1e6}
        yield Row(
            "idle", IDLE[row["machine"]], "", row["machine"], settings, events_of(busy=0), 1.0, float(row["idle_w"])
        )


def a100_volts():
    """Clocks and volts, of both cards."""
    rows = [row for row in read(POWER / "idle.csv") if row["millivolts"]]
    return np.array([(1e6 * float(row["mhz"]), float(row["millivolts"]) / 1e3) for row in rows]).T


def rows(traces=None):
    clocked, traced = list(across_clocks()), list(gv100_traces(traces) if traces else ())
    return [*clocked, *gv100_counters(clocked, traced), *traced, *roofline(), *idle()]
