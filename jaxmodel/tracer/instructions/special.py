"""Special registers, and instructions that change nothing here."""

from collections.abc import Callable

import numpy as np

from jaxmodel.native.storage import Array
from jaxmodel.native.values import BOOL, U32, U64, Value, constant
from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, Instruction
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import LANE, LANE_NUMBERS
from jaxmodel.tracer.machine.state import ALL_LANES, STEP
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.tracer.memory import LOCAL_WINDOW, SHARED_WINDOW
from jaxmodel.traces.schema import LANES

CYCLES_A_STEP = 4  # clocks only have to advance
CLOCKS = ("SR_CLOCKLO", "SR_GLOBALTIMERLO")


def _clock(w: Warp) -> Value:
    return (w.state.steps + (w.step.address - w.machine.turn_start) // STEP.itemsize) * CYCLES_A_STEP


_FIXED = {
    "SRZ": 0,
    "SR_CgaSize": 0,
    "SR_SWINHI": SHARED_WINDOW >> 32,
    "SR_SWINLO": 0,
    "SR_LWINHI": LOCAL_WINDOW >> 32,
    "SR_EQMASK": 1 << LANE_NUMBERS,
    "SR_LTMASK": ~(ALL_LANES << LANE_NUMBERS),
    "SR_LEMASK": ~(ALL_LANES << LANE_NUMBERS + 1),
    "SR_GTMASK": ALL_LANES << LANE_NUMBERS + 1,
    "SR_GEMASK": ALL_LANES << LANE_NUMBERS,
}
_VARYING: dict[str, Callable[[Warp], Value]] = {
    "SR_LANEID": lambda w: LANE,
    "SR_CgaCtaId": lambda w: w.block.rank,
    "SR_VIRTID": lambda w: w.state.rank << 8,
    "SR_SMEMSZ": lambda w: w.machine.shared_bytes,
    "SR_VIRTUALSMID": lambda w: w.block.index % w.machine.sms.astype(U64),
    **dict.fromkeys(CLOCKS, _clock),
    **dict.fromkeys(("SR_CLOCKHI", "SR_GLOBALTIMERHI"), lambda w: _clock(w) >> 32),
}


def _special(w: Warp, name: str) -> Value:
    family, _, axis = name.partition(".")
    if name in _FIXED:
        return constant(_FIXED[name], U32)
    if name in _VARYING:
        return _VARYING[name](w)
    if family == "SR_TID" and axis:
        return Array(w.machine.thread_ids, np.dtype((U32, LANES)))[w.state.rank * 3 + "XYZ".index(axis)]
    if family == "SR_CTAID":
        return w.block.array("coordinates")["XYZ".index(axis)]
    raise Unsupported(f"the special register {name}")


@implements("S2R S2UR CS2R CS2UR", "32")
def read_special(i: Instruction, w: Warp) -> None:
    wide = i.name.startswith("CS2") and "32" not in i
    w.write(i.values[0], _special(w, i.values[1].suffix).astype(U64 if wide else U32))


@implements("LEPC")
def return_address(i: Instruction, w: Warp) -> None:
    address = w.word(i.values[1]) if len(i.values) > 1 else w.record.index * INSTRUCTION_BYTES
    w.write(i.values[0], address.astype(U64))


@implements("B2R", "RESULT")
def barrier_result(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], w.state.tally)
    for result in i.conditions:
        w.write(result, w.state.tally != 0)


@implements("USETMAXREG", "TRY_ALLOC DEALLOC CTAPOOL")
def set_register_count(i: Instruction, w: Warp) -> None:
    """Every warp has room here for all the registers that the code names."""
    for granted in i.results:
        w.write(granted, constant(True, BOOL))


# Memory is always coherent here, and copies and products finish at once.
@implements(
    "NOP YIELD NANOSLEEP DEPBAR LDGDEPBAR MEMBAR ERRBAR CGAERRBAR FENCE CCTL CCTLL CCTLT PMTRIG "
    "ACQBULK PREEXIT UTMACMDFLUSH UTMACCTL UTMAPF UBLKPF",
    ".*",
)
def nothing(i: Instruction, w: Warp) -> None:
    pass
