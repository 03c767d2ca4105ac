"""Traces from Accel-Sim's tracer, in all its versions."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import streams
from jaxmodel.traces.accelsim import tracez
from jaxmodel.traces.accelsim.decoder import Decoder
from jaxmodel.traces.accelsim.grouped import GroupedReader
from jaxmodel.traces.accelsim.header import Header, Layout, read_header
from jaxmodel.traces.accelsim.raw import RawReader
from jaxmodel.traces.accelsim.warps import ending_once, with_copies_once
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.meetings import MEETING, moved_to_shared
from jaxmodel.traces.opcodes import BULK, mnemonic
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place
from jaxmodel.traces.rows import chunked
from jaxmodel.traces.schema import Chunk, Trace


def recognises(start: bytes) -> bool:
    return bool(re.match(rb"(\s*#.*\n)*\s*-[a-zA-Z][\w ]*=", start))


def header_of(place: Place) -> Header:
    with streams.opened(place) as stream:
        return read_header(streams.short_lines(stream, place.name), place.name)


def open_file(place: Place, options: Options) -> list[Trace]:
    options.refuse_figures(place.name)
    header = header_of(place)
    trace = Trace(
        header.launch,
        place.name,
        chunks=partial(_chunks, place, header, options.partial),
        digest=partial(streams.digest, (place,), options.partial),
        size=place.path.stat().st_size,
        sampled=options.partial,
        application=place.parent.name,
    )
    return [trace]


def _with_barriers_apart(chunk: Chunk) -> Chunk:
    step, base, _ = map(to_numpy, chunk.addresses.columns)
    if base.max(initial=0) < MEETING:
        return chunk
    is_bulk = np.array([mnemonic(opcode) in BULK for opcode in chunk.code["opcode"].to_pylist()])
    return moved_to_shared(chunk, (base >= MEETING) & is_bulk[to_numpy(chunk.steps["code"])[step]])


def _chunks(place: Place, header: Header, partial: bool) -> Iterator[Chunk]:
    decoder, empty = Decoder(header), True
    with streams.opened(place) as stream:
        if header.layout == Layout.PACKED:
            parts = tracez.grouped_text(stream, header, place.name)
        else:
            for _ in islice(streams.short_lines(stream, place.name), header.lines):
                pass
            parts = streams.parts(stream)
        reader = (RawReader if header.layout == Layout.RAW else GroupedReader)(decoder, place.name)
        runs = with_copies_once(reader.read(streams.buffers(parts), partial), decoder, header.layout == Layout.RAW)
        for chunk in chunked(ending_once(runs, decoder, place.name), decoder.code, place.name):
            empty = False
            yield replace(_with_barriers_apart(chunk), cluster=decoder.cluster)
    if empty and partial:
        raise InputError(f"{place.name}: the trace holds no whole block to scale up from; trace the kernel again")
