"""PTX traces: one thread's opcodes, each with the lines that it depends on. They become their nearest SASS."""

import re
from functools import lru_cache

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, streams
from jaxmodel.traces.places import Place
from jaxmodel.traces.pptgpu.program import Program, Task, from_tasks
from jaxmodel.traces.schema import Launch

_LINE = re.compile(r"([a-z][\w.:]{0,199})((?:\s+[0-9]{1,9})*)", re.ASCII)

# The first rule whose pattern matches the start of the opcode decides.
_RULES = [
    (r"ld\.(param|const)", "MOV"),  # such operands are part of the instruction in SASS
    (r"st\.param|mov|cvta", "MOV"),
    (r"(ld|ldu)\b.*\.shared", "LDS"),
    (r"ld\b.*\.local", "LDL"),
    (r"ldu?\b", "LDG.E"),
    (r"st\b.*\.shared", "STS"),
    (r"st\b.*\.local", "STL"),
    (r"st\b", "STG.E"),
    (r"(atom|red)\b.*\.shared", "ATOMS"),
    (r"atom\b", "ATOMG.E"),
    (r"red\b", "RED.E"),
    (r"tex|tld4", "TEX"),
    (r"bar\.warp", "WARPSYNC"),
    (r"bar", "BAR.SYNC"),
    (r"membar|fence", "MEMBAR"),
    (r"bra|brx", "BRA"),
    (r"call", "CALL"),
    (r"ret|exit", "EXIT"),
    (r"shfl", "SHFL"),
    (r"vote|activemask", "VOTE"),
    (r"w?mma\.(mma|sync)", "HMMA.1688.F32"),
    (r"(div|rem|rcp|sqrt|rsqrt|sin|cos|lg2|ex2|tanh)\b", "MUFU"),
    (r"cvt\b.*\.f\d+\.f\d+", "F2F"),
    (r"cvt\b.*\.f\d+\.", "I2F"),
    (r"cvt\b.*\.f\d+", "F2I"),
    (r"popc|clz|bfind|brev", "POPC"),
    (r"selp|slct", "SEL"),
    (r"set.*\.f64", "DSETP"),
    (r".*\.f64", "DFMA"),
    (r".*\.b?f16", "HFMA2"),
    (r"set.*\.f32", "FSETP"),
    (r"(min|max).*\.f32", "FMNMX"),
    (r".*\.f32", "FFMA"),
    (r"set", "ISETP"),
    (r"mul|mad|dp[24]a", "IMAD"),
    (r"shl|shr|shf|bfe|bfi|prmt|cvt", "SHF"),
    (r"and|or|xor|not|cnot|lop3", "LOP3"),
    (r"add|sub|neg|abs|min|max|sad", "IADD3"),
]
_SIZED = ("LD", "ST", "ATOM", "RED")


@lru_cache(maxsize=4096)
def sass_opcode(opcode: str) -> str:
    """An opcode that no rule knows keeps its name, and is reported as unknown."""
    name = next((name for pattern, name in _RULES if re.match(pattern, opcode)), opcode.upper())
    if name.startswith(_SIZED) and (size := re.search(r"(?:\.v([24]))?\.[busf](8|16|32|64)$", opcode)):
        bits = int(size[1] or 1) * int(size[2])
        return name + ("" if bits == 32 else f".U{bits}" if bits < 32 else f".{bits}")
    return name


def read(place: Place, launch: Launch) -> Program:
    tasks: list[Task] = []
    for number, line in enumerate(streams.text_lines(place), 1):
        if not line:
            continue
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"{place.name}:{number}: expected a PTX opcode and line numbers, not {line[:60]!a}")
        if len(tasks) == limits.TASKS:
            raise InputError(f"{place.name}: holds over {limits.TASKS:,} instructions, which is the limit")
        tasks.append((sass_opcode(match[1]), tuple(map(int, match[2].split()))))
    if not tasks or tasks[-1][0] != "EXIT":
        raise InputError(f"{place.name}: the trace is cut short, as it does not end in 'ret'; trace it again")
    return from_tasks(tasks, launch, place.name)
