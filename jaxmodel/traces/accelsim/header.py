"""The `-key = value` lines that open an Accel-Sim trace."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from jaxmodel.errors import InputError
from jaxmodel.traces import limits
from jaxmodel.traces.launches import checked
from jaxmodel.traces.schema import Launch

Layout = Enum("Layout", ["GROUPED", "RAW", "PACKED"])


@dataclass(frozen=True)
class Header:
    launch: Launch
    version: int
    lineinfo: bool
    shared_base: int  # where generic addresses reach shared memory; 0 if unknown
    local_base: int
    layout: Layout
    lines: int  # what the header takes, with the blank lines and comments after it
    size: int
    has_body: bool  # whether anything follows it


def read_header(lines: Iterator[bytes], source: str) -> Header:
    fields: dict[str, str] = {}
    count, size, layout, has_body = 0, 0, Layout.GROUPED, True
    for line in lines:
        line, packed, _ = line.partition(b"\0")
        text = line.strip()
        if text.startswith(b"-"):
            key, _, value = text[1:].decode(errors="replace").partition("=")
            fields[key.strip().lower()] = value.strip()
        elif text.startswith(b"#BEGIN_TB") or (text and not text.startswith(b"#")):
            layout = Layout.GROUPED if text.startswith(b"#") else Layout.RAW
            break
        count, size = count + 1, size + len(line)
        if packed:
            layout = Layout.PACKED
            break
        if count > limits.HEADER_LINES:
            raise InputError(f"{source}: the header is over {limits.HEADER_LINES} lines long, which is the limit")
    else:
        has_body = False

    if not (count or fields) and layout == Layout.GROUPED:
        raise InputError(f"{source}: the file is empty, or has lost its header; copy or trace it again")

    def field(key: str, pattern: str, default: str | None = None) -> re.Match[str]:
        value = fields.get(key, default)
        if value is None:
            raise InputError(f"{source}: the header has no '-{key}' line; the trace is cut short or damaged")
        if not (match := re.fullmatch(pattern, value, re.ASCII)):
            raise InputError(f"{source}: the header's '-{key}' cannot be {value[:40]!a}; the trace is damaged")
        return match

    def number(key: str, default: str | None = None) -> int:
        return int(field(key, r"(\d{1,18})(\.\d+)*", default)[1])

    def triple(key: str) -> tuple[int, int, int]:
        x, y, z = map(int, field(key, r"\( *(\d{1,18}) *, *(\d{1,18}) *, *(\d{1,18}) *\)").groups())
        return x, y, z

    def address(key: str) -> int:
        return int(field(key, r"(0x)?0*[0-9a-fA-F]{1,15}", "0")[0], 16)

    launch = Launch(
        name=field("kernel name", ".*")[0],
        id=number("kernel id", "1"),
        grid=triple("grid dim"),
        block=triple("block dim"),
        registers=number("nregs"),
        shared_bytes=number("shmem"),
        sm_version=number("binary version", "0"),
    )
    return Header(
        checked(launch, source),
        version=number("accelsim tracer version", "0"),
        lineinfo=bool(number("enable lineinfo", "0")),
        shared_base=address("shmem base_addr"),
        local_base=address("local mem base_addr"),
        layout=layout,
        lines=count,
        size=size,
        has_body=has_body,
    )
