"""What an opcode says about memory: the space that it touches, and the bytes at each address."""

import re

from jaxmodel.traces.schema import PREDICATE, UNIFORM_PREDICATE, UNIFORM_REGISTER, Space

GENERIC = frozenset({"LD", "ST", "ATOM"})  # the address decides the space
BULK = frozenset({"UTMALDG", "UTMASTG", "UTMAPF", "UTMAREDG", "UBLKCP", "UBLKPF", "UBLKRED"})  # TMA transfers
BULK_BYTES = 16  # TMA moves aligned runs of this size
NAME = re.compile(r"[A-Za-z][\w.:]{0,199}", re.ASCII)

_TEXTURE = {"TEX", "TEXS", "TLD", "TLDS", "TLD4", "TLD4S", "TXD", "SULD", "SUST", "SUATOM", "SURED"}
_SPACES = {
    **dict.fromkeys({"LDG", "STG", "ATOMG", "RED", "REDG", "LDGSTS"} | _TEXTURE | GENERIC | BULK, Space.GLOBAL),
    **dict.fromkeys(("LDL", "STL"), Space.LOCAL),
    **dict.fromkeys(
        ("LDS", "STS", "ATOMS", "LDSM", "STSM", "STAS", "REDAS", "SYNCS", "ARRIVES", "UTCBAR"), Space.SHARED
    ),
    **dict.fromkeys(("LDC", "ULDC", "LDCU"), Space.CONSTANT),
    **dict.fromkeys(("CCTL", "CCTLL", "CCTLT", "QSPC"), Space.NONE),  # name an address, but move no data
}
_TYPE = re.compile(r"(?:[USFB]|BF)?(8|16|32|64|128|256)(?:[xX]([248]))?")
_REGISTER = re.compile(r"(U?[RP])(\d{1,3})")
_FILES = {"R": (0, 255), "UR": (UNIFORM_REGISTER, 63), "P": (PREDICATE, 7), "UP": (UNIFORM_PREDICATE, 7)}


def mnemonic(opcode: str) -> str:
    return opcode.partition(".")[0]


def is_generic(opcode: str) -> bool:
    return mnemonic(opcode) in GENERIC


def space(opcode: str, addressed: bool = False) -> Space:
    """Generic accesses count as global, and so does an unknown opcode that is `addressed`."""
    return _SPACES.get(mnemonic(opcode), Space.GLOBAL if addressed else Space.NONE)


def width(opcode: str) -> int:
    """Bytes at each address of a memory instruction. Accel-Sim's own figure is wrong for `.S8`, `.F64` and others."""
    name, *modifiers = opcode.split(".")
    if name in ("LDSM", "STSM"):
        return 16  # each address is one row of a matrix
    if name in BULK:
        return BULK_BYTES
    for modifier in modifiers:
        if match := _TYPE.fullmatch(modifier):
            return int(match[1]) // 8 * int(match[2] or 1)
    return 4


def register(name: str) -> int | None:
    """The number of `R7`, `UR4`, `P0` or `UP1`. None for a zero register or a true predicate."""
    if name in ("RZ", "URZ", "PT", "UPT"):
        return None
    if not (match := _REGISTER.fullmatch(name)) or int(match[2]) > 255:
        raise ValueError(f"{name[:20]!a} is no register")
    first, count = _FILES[match[1]]
    return first + int(match[2]) if int(match[2]) < count else None
