"""How each SASS opcode is timed: its pipe, its share of that pipe, and the operands that a trace leaves out."""

import re
from enum import IntEnum
from functools import cache
from math import prod
from typing import Any, NamedTuple

from jaxmodel.profiles.constants import FEWEST_TCGEN05_WAVEFRONTS, GROUP_WARPS
from jaxmodel.traces.schema import LANES, Space

PIPES = ("fp32", "imad", "alu", "fp16", "fp64", "xu", "tensor", "uniform", "constant", "lsu")
NO_PIPE = len(PIPES)
MMA_16816 = 16 * 8 * 16  # the multiply-adds of one tensor slot
USUAL_TCGEN05 = 128, 256  # rows and columns: the largest, which tuned kernels use


class Access(IntEnum):
    """Kinds of access to L1 and L2."""

    LOAD = 0
    STORE = 1
    LOCAL_LOAD = 2
    LOCAL_STORE = 3
    BYPASS = 4  # a global load that skips L1
    ATOMIC = 5


def is_store(kind: Any) -> Any:
    return (kind == Access.STORE) | (kind == Access.LOCAL_STORE)


class Role(IntEnum):
    """What an instruction means to the order of issue, beyond its registers."""

    PLAIN = 0
    COMPARE = 1  # sets a predicate
    SELECT = 2  # reads a predicate as data
    BRANCH = 3
    CONVERGE = 4
    BARRIER = 5
    SPECIAL = 6  # reads a special register
    UNIFORM = 7  # computes on uniform registers
    COPY = 8  # an asynchronous copy from global memory
    COMMIT = 9  # closes a group of copies
    AWAIT_COPY = 10
    ASYNC_MMA = 11
    AWAIT_MMA = 12
    FENCE = 13
    BULK_COPY = 14
    CLUSTER_BARRIER = 15
    CLUSTER_ARRIVE = 16
    BARRIER_ARRIVE = 17
    ARRIVE = 18  # at an mbarrier
    AWAIT_PHASE = 19  # of an mbarrier
    BULK_STORE = 20
    BULK_COMMIT = 21  # closes a group of bulk stores
    MMA_COMMIT = 22  # arrives at an mbarrier once the warp's products are done
    SLEEP = 23  # for the nanoseconds of its immediate


_BY_PIPE = {
    "fp32": "FADD FMUL FFMA FADD32I FMUL32I FFMA32I FSWZADD RRO FADD2 FMUL2 FFMA2 FHADD FHFMA",
    "imad": "IMAD IMUL IMAD32I IMUL32I IDP IDP4A XMAD IMADSP VIADD",
    "alu": "IADD IADD3 IADD32I ISCADD ISCADD32I LOP LOP3 LOP32I PLOP3 SHF SHL SHR LEA PRMT SEL MOV MOV32I ISETP ISET "
    "ICMP IMNMX IABS FSETP FSET FCMP FSEL FMNMX FMNMX3 P2R R2P VOTE CS2R I2FP F2FP F2IP I2IP VIMNMX VIMNMX3 VIADDMNMX "
    "VABSDIFF VABSDIFF4 VADD VMAD VMNMX BFE BFI BMSK SGXT PSETP PSET CSETP CSET LEPC ELECT MOVM RPCMOV "
    "MOV64IUR LDTM STTM",
    "fp16": "HADD2 HMUL2 HFMA2 HSETP2 HSET2 HMNMX2 VHMNMX HADD2_32I HMUL2_32I HFMA2_32I",
    "fp64": "DADD DMUL DFMA DSETP DSET DMNMX DMMA",
    "xu": "MUFU F2F F2I I2F I2I FRND POPC FLO BREV FCHK",
    "tensor": "HMMA IMMA BMMA QMMA HGMMA IGMMA QGMMA BGMMA OMMA UTCHMMA UTCIMMA UTCQMMA UTCOMMA",
    "uniform": "UMOV UIADD3 UIMAD ULOP ULOP3 ULOP32I ULEA USHF USHL USHR UISETP USEL ULDC UPLOP3 UPRMT UPOPC UFLO "
    "UBREV UBMSK USGXT UP2UR UR2UP UPSETP UCLEA UF2FP ULEPC VOTEU R2UR S2UR LDCU USETMAXREG UTMALDG UTMASTG UTMAPF "
    "UTMAREDG UBLKCP UBLKPF UBLKRED UTMACMDFLUSH UTMACCTL CS2UR CREDUX UFADD UFMUL UFFMA UFMNMX UFSEL UFSET UFSETP "
    "UFRND UF2F UF2I UF2IP UI2F UI2FP UI2I UI2IP UIABS UIMNMX UVIADD UVIMNMX UTCBAR UTCCP UTCSHIFT UTCATOMSWS "
    "UVIRTCOUNT UGETNEXTWORKID UMEMSETS UREDGR USTGR",
    "constant": "LDC",
    "lsu": "LD ST LDG STG LDL STL LDS STS LDSM STSM STAS LDGSTS ATOM ATOMG ATOMS RED REDG REDAS REDUX SHFL MATCH "
    "TEX TEXS TLD TLDS TLD4 TLD4S TXQ TXD TMML SULD SUST SUATOM SURED SYNCS ARRIVES CCTL CCTLL CCTLT QSPC",
    "": "BRA BRX BRXU JMP JMX JMXU CALL CAL JCAL RET EXIT KILL BSSY BSYNC BREAK BMOV WARPSYNC SSY SYNC PBK BRK PCNT "
    "CONT PRET YIELD NANOSLEEP NOP BPT BAR B2R R2B DEPBAR LDGDEPBAR MEMBAR ERRBAR FENCE S2R WARPGROUP WARPGROUPSET "
    "UCGABAR_ARV UCGABAR_WAIT CGAERRBAR ENDCOLLECTIVE ACQBULK ACQSHMINIT PREEXIT PMTRIG REPLAY_START REPLAY_END",
}
_PIPE_OF = {name: pipe for pipe, names in _BY_PIPE.items() for name in names.split()}

# The first pattern that matches the start of the opcode gives the role.
_ROLES = {
    r"[IFDHPC]SETP|PLOP3|FCHK|R2P": Role.COMPARE,
    r"F?SEL": Role.SELECT,
    r"(BRA|BRX|JMP|JMX|CALL|J?CAL|RET|EXIT|BRK|CONT)U?\b": Role.BRANCH,
    r"(BSYNC|SYNC|WARPSYNC)\b": Role.CONVERGE,
    r"BAR\b(?!\.ARV)": Role.BARRIER,
    r"UCGABAR_WAIT": Role.CLUSTER_BARRIER,
    r"UCGABAR_ARV": Role.CLUSTER_ARRIVE,
    r"BAR\.ARV": Role.BARRIER_ARRIVE,
    r"SYNCS\.ARRIVE|STAS|REDAS|UBLK(CP|RED)\.S\.S": Role.ARRIVE,
    r"SYNCS\.PHASECHK": Role.AWAIT_PHASE,
    r"UTMASTG|UTMAREDG|UBLK(CP|RED)\.G": Role.BULK_STORE,
    r"UTMACMDFLUSH": Role.BULK_COMMIT,
    r"UTCBAR": Role.MMA_COMMIT,
    r"S2U?R": Role.SPECIAL,
    r"LDGSTS": Role.COPY,
    r"UTMALDG|UBLKCP\.S\.G": Role.BULK_COPY,
    r"LDGDEPBAR|ARRIVES\.LDGSTSBAR": Role.COMMIT,
    r"DEPBAR": Role.AWAIT_COPY,
    r".GMMA|UTC.MMA": Role.ASYNC_MMA,
    r"WARPGROUP\.DEPBAR": Role.AWAIT_MMA,
    r"MEMBAR\b(?!.*CTA)": Role.FENCE,
    r"NANOSLEEP": Role.SLEEP,
    r"U(IADD3|IMAD|LOP|LEA|SH[FLR]|ISETP|SEL|PRMT)": Role.UNIFORM,
}

# Multiply-adds of each operand type, as a multiple of what a half-precision one costs.
_TENSOR_COSTS = {r".*TF32": 2.0, r"B": 1 / 16, r"I.*[SU]4|O": 0.25, r"[IQ]": 0.5, r"": 1.0}

# By pipe, the opcodes whose rate a GPU sets apart from that of the pipe's other work.
_VARIANTS = {
    "fp16": r".*\.BF16",
    "fp64": r"DMMA",
    "tensor": r"[HQ]G?MMA(\.SP)?\.\w+\.F32",  # products that sum in single precision
    "xu": r"(F2F|F2I|I2F|FRND)\b.*\.[FSU]64",  # conversions to or from 64 bits
}


class Timing(NamedTuple):
    known: bool
    pipe: int  # index into PIPES, or NO_PIPE
    slots: float  # of its pipe; an ordinary instruction takes one
    variant: bool  # see _VARIANTS
    role: int
    result_registers: int
    access: int  # an Access, or -1
    read_only: bool  # a load that L1 keeps even where it passes plain ones by
    serial_lanes: bool  # lanes with one address take turns
    double_atomic: bool
    float_atomic: bool
    is_texture: bool
    multicast: bool
    spans_subcores: bool  # one warp starts a product on all the SM's tensor cores
    left_wavefronts: float  # of an asynchronous product's A, if that lies in shared memory; a warp's share
    right_wavefronts: float  # and of its B


@cache
def timing(opcode: str, space: int) -> Timing:
    """An unknown opcode is timed as a memory access if it has addresses, and otherwise as an integer ALU operation."""
    name = opcode.partition(".")[0]
    pipe = _PIPE_OF.get(name, "lsu" if space in (Space.GLOBAL, Space.LOCAL, Space.SHARED) else "alu")
    role = next((role for pattern, role in _ROLES.items() if re.match(pattern, opcode)), Role.PLAIN)
    atomic = bool(re.match(r"ATOM|RED(?!UX)|SUATOM|SURED|UTMARED|UBLKRED", name))
    left, right = _operand_wavefronts(opcode) if role == Role.ASYNC_MMA else (0.0, 0.0)
    return Timing(
        known=name in _PIPE_OF,
        pipe=PIPES.index(pipe) if pipe else NO_PIPE,
        slots=_slots(opcode, pipe),
        variant=pipe in _VARIANTS and bool(re.match(_VARIANTS[pipe], opcode)),
        role=role,
        result_registers=_result_registers(opcode, pipe),
        access=_access(opcode, space, atomic),
        read_only=bool(re.match(r"TEX|TLD|LDG\b.*\.(CI|CA|CT|CONSTANT)\b", opcode)),
        serial_lanes=atomic and not re.search(r"POPC|SPIN", opcode),  # those count, or let one lane try
        double_atomic=atomic and ".F64" in opcode,
        float_atomic=atomic and bool(re.search(r"\.B?F\d\d", opcode)),
        is_texture=bool(re.match(r"TEX|TLD|TXD", name)),
        multicast="MULTICAST" in opcode,
        spans_subcores=name.startswith("UTC"),
        left_wavefronts=left,
        right_wavefronts=right,
    )


def _access(opcode: str, space: int, atomic: bool) -> int:
    store = bool(re.match(r"ST|SUST|UTMASTG|UBLKCP\.G", opcode))
    if space == Space.LOCAL:
        return Access.LOCAL_STORE if store else Access.LOCAL_LOAD
    if space != Space.GLOBAL:
        return -1
    if atomic or store:
        return Access.ATOMIC if atomic else Access.STORE
    return Access.BYPASS if re.search(r"STRONG\.(GPU|SYS)|BYPASS|\.C[GV]\b|^U", opcode) else Access.LOAD


def _slots(opcode: str, pipe: str) -> float:
    """A tensor slot is the work of HMMA.16816, and any other slot is one result for each lane."""
    if opcode.startswith("UTC") and pipe == "tensor":  # every type has the same bytes of depth
        return prod(_rows_and_columns(opcode)) * 16 / MMA_16816
    if pipe == "tensor":
        cost = next(cost for pattern, cost in _TENSOR_COSTS.items() if re.match(pattern, opcode))
        return cost * _multiply_adds(opcode) / MMA_16816
    if opcode.startswith("DMMA"):
        return _multiply_adds(opcode) / LANES
    return 1 + bool(re.match(r"IMAD\.(WIDE|HI)|F(ADD|MUL|FMA)2\b", opcode))


def _multiply_adds(opcode: str) -> float:
    """What one warp does of a matrix product: m n k. Four warps share a GMMA, and a sparse product skips half."""
    if "STEP" in opcode:  # Volta does four 8x8x4 products in four steps, or in two when it sums in half precision
        return 256 if ".F32" in opcode else 512
    shape = re.search(r"\.(\d{1,3})x(\d{1,3})x(\d{1,3})", opcode) or re.search(r"\.(16|8)(8)(\d{1,3})\b", opcode)
    if not shape:
        return 8 * 8 * 4 if opcode.startswith("DMMA") else MMA_16816
    return prod(map(int, shape.groups())) / (4 if "GMMA" in opcode else 1) / (2 if ".SP" in opcode else 1)


def _rows_and_columns(opcode: str) -> tuple[float, int]:
    """Of an asynchronous product, on one SM. A trace without values does not tell those of `tcgen05`."""
    shape = re.search(r"\.(\d{1,3})x(\d{1,3})", opcode)
    return (int(shape[1]) / (1 + (".2CTA" in opcode)), int(shape[2])) if shape else USUAL_TCGEN05


def _operand_wavefronts(opcode: str) -> tuple[float, float]:
    """Each row of A and column of B has 32 bytes, or a column 64 if A is sparse. Two SMs of a pair share B."""
    rows, columns = _rows_and_columns(opcode)
    left, right = rows / 4, columns / 4 * (1 + (".SP" in opcode)) / (1 + (".2CTA" in opcode))
    if opcode.startswith("UTC"):
        return max(left, FEWEST_TCGEN05_WAVEFRONTS - right), right
    return left / GROUP_WARPS, right / GROUP_WARPS


def _result_registers(opcode: str, pipe: str) -> int:
    if re.search(r"\.128\b|^LDTM|^LDSM.*\.4$", opcode):
        return 4
    if pipe == "tensor" or opcode.startswith("DMMA"):
        return 2 if re.search(r"STEP|^HMMA\.\d+\.F16|^IMMA\.88", opcode) else 4
    wide = r"\.64\b|\.WIDE|^CS2R$|^F(ADD|MUL|FMA)2\b|^LDSM.*\.2$|^(F2F|I2F|FRND)\.F64|^F2I.*\.[SU]64"
    return 2 if pipe == "fp64" or re.search(wide, opcode) else 1
