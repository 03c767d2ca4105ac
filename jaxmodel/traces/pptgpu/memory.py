"""Memory traces: for each access of one block, its opcode and the addresses of its active lanes."""

from typing import NamedTuple

import numpy as np

from jaxmodel.traces import lanes, opcodes
from jaxmodel.traces.places import Place
from jaxmodel.traces.rows import Steps, check_block
from jaxmodel.traces.schema import LANES
from jaxmodel.traces.spans import Spans, parsed


class Records(NamedTuple):
    opcodes: list[str]
    accesses: Steps  # a step each, whose code is its index in `opcodes`


def read(place: Place | None, block: int) -> Records:
    """A block with no file made no access."""
    names: dict[str, int] = {}

    def parse(lines: Spans) -> Steps:
        words = lines.words()
        records = np.flatnonzero(words.count > 0)
        records = records[lines.data[words.all.start[words.first[records]]] != ord("=")]
        words.first, words.count = words.first[records], words.count[records] - 1
        texts, text = words.all[words.first].distinct()
        found = [name.decode("latin-1") for name in texts.texts()]
        if not all(map(opcodes.NAME.fullmatch, found)) or words.count.max(initial=0) > LANES:
            raise ValueError(f"expected an opcode and up to {LANES} addresses")
        words.first += 1
        mask, addresses = lanes.first_lanes(words.count), np.zeros((len(records), LANES), np.int64)
        addresses[lanes.active(mask)] = words.leading(words.count).integers("an address")
        code = np.array([names.setdefault(name, len(names)) for name in found], np.int32)[text]
        step = np.flatnonzero(mask)
        return Steps(code, mask, step, *lanes.split(mask[step], addresses[step]))

    parts: list[Steps] = []
    for part in parsed(place, parse) if place else ():
        parts.append(part)
        check_block(sum(part.nbytes for part in parts), block, place.name if place else "")
    return Records(list(names), Steps.join(parts or [Steps.blank()]))
