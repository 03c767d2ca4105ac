"""Special registers, and instructions that change nothing here."""

import numpy as np

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.memory import LOCAL_WINDOW, SHARED_WINDOW
from jaxmodel.tracer.warps import ALL, LANE, Group

CYCLES_A_STEP = 4  # clocks only have to advance

_FIXED = {
    "SRZ": 0,
    "SR_CgaCtaId": 0,
    "SR_CgaSize": 0,
    "SR_SWINHI": SHARED_WINDOW >> 32,
    "SR_SWINLO": 0,
    "SR_LWINHI": LOCAL_WINDOW >> 32,
    "SR_CLOCKHI": 0,
    "SR_GLOBALTIMERHI": 0,
    "SR_LANEID": LANE,
    "SR_EQMASK": 1 << LANE,
    "SR_LTMASK": ~(ALL << LANE),
    "SR_LEMASK": ~(ALL << LANE + 1),
    "SR_GTMASK": ALL << LANE + 1,
    "SR_GEMASK": ALL << LANE,
}


def _special(g: Group, name: str) -> np.ndarray | int:
    warps, launch = g.warps, g.warps.image.launch
    family, _, axis = name.partition(".")
    if name in _FIXED:
        return _FIXED[name]  # type: ignore[return-value]
    if family == "SR_TID" and axis:
        threads, (x, y, _) = warps.thread[: warps.per_block], launch.block
        return {"X": threads % x, "Y": threads // x % y, "Z": threads // (x * y)}[axis][warps.rank[g.rows]]
    if name in ("SR_CLOCKLO", "SR_GLOBALTIMERLO"):
        return warps.steps[g.rows, None] * CYCLES_A_STEP
    if name == "SR_VIRTID":
        return warps.rank[g.rows, None] << 8
    if name == "SR_SMEMSZ":
        return warps.shared_bytes
    blocks = warps.blocks[warps.slot[g.rows], None]
    if family == "SR_CTAID":
        return np.unravel_index(blocks, launch.grid, order="F")["XYZ".index(axis)]
    if name == "SR_VIRTUALSMID":
        return blocks % warps.image.sms
    raise Unsupported(f"the special register {name}")


@implements("S2R S2UR CS2R CS2UR", "32")
def read_special(i: Instruction, g: Group) -> None:
    wide = i.name.startswith("CS2") and "32" not in i
    g.write(i.values[0], np.atleast_2d(_special(g, i.values[1].suffix)).astype(np.uint64 if wide else np.uint32))


@implements("LEPC")
def return_address(i: Instruction, g: Group) -> None:
    g.write(i.values[0], np.array([[i.values[1].number if len(i.values) > 1 else i.pc]], np.uint64))


@implements("B2R", "RESULT")
def barrier_result(i: Instruction, g: Group) -> None:
    tally = g.warps.tally[g.rows, None]
    g.write(i.values[0], tally)
    for result in i.conditions:
        g.write(result, tally != 0)


# Memory is always coherent here, and copies and products finish at once.
@implements(
    "NOP YIELD NANOSLEEP DEPBAR LDGDEPBAR MEMBAR ERRBAR CGAERRBAR FENCE CCTL CCTLL ENDCOLLECTIVE WARPGROUP PMTRIG "
    "ACQBULK PREEXIT",
    ".*",
)
def nothing(i: Instruction, g: Group) -> None:
    pass
