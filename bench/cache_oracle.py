"""A plain simulation of a GPU's caches, to check the profile against. It shares only the trace reader with it.

Each SM has a set-associative, sectored LRU L1, and each partition an L2 of the same kind, all with hashed sets. Warps
run in order on a rough clock: they wait for their loads, for barriers, and for their SM's one L1 port. Blocks start on
SMs in a scrambled order, and then wherever a block ends. Where the hardware is not plain LRU, this follows it:

- Stores allocate in L1 and write through. Atomics and .STRONG.GPU or .BYPASS loads skip L1.
- An L2 miss fetches 64 bytes if the GPU does. Stores fetch nothing, unless a sector leaves L2 partly written.
- An SM asks its own partition, which asks the line's home and keeps a copy. Both lookups count, and stores always hit.
- L2 writes dirty lines back early, once they fill a share of it.

Needs numba: pip install -e ".[bench]".
"""

import hashlib
import heapq
import json
import re
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from jaxmodel.disk_cache import cache_folder
from jaxmodel.files import atomic
from jaxmodel.traces.schema import REGISTERS, Space

LOAD, STORE, BYPASS, ATOMIC, BARRIER, AWAIT_COPIES, OTHER = range(7)
COUNTERS = ("l1_sectors", "l1_hits", "l2_sectors", "l2_hits", "dram_reads", "dram_writes")
L1_SECTORS, L1_HITS, L2_SECTORS, L2_HITS, DRAM_READS, DRAM_WRITES = range(len(COUNTERS))
TAG, USED, VALID, WRITTEN, READY = range(5)  # of a cached line; VALID has a bit a sector, WRITTEN a bit a word
L1_CYCLES, L2_CYCLES, DRAM_CYCLES, INSTRUCTION_CYCLES = 30, 250, 650, 4
LOCAL_LINES = 1 << 55  # each warp slot's local memory lies above this

# One line of one request, or a barrier. `gap` counts the instructions since the last event, and `waits` says whether
# one of them needed a load's result.
EVENT = np.dtype([("line", "i8"), ("words", "u4"), ("gap", "u2"), ("kind", "u1"), ("waits", "?")])


class Geometry(NamedTuple):
    sms: int
    resident: int  # blocks an SM
    l1_lines: int
    l1_ways: int
    l2_lines: int
    l2_ways: int
    partitions: int
    fetch: int  # bytes
    dirty_share: float


def simulate(trace, geometries: list[Geometry]) -> list[dict[str, int]]:
    """The COUNTERS on each geometry. Results are kept between runs."""
    stem = Path(__file__).read_text() + trace.digest()
    paths = [cache_folder() / "oracle" / hashlib.sha256(f"{stem}{g}".encode()).hexdigest() for g in geometries]
    missing = {path: geometry for path, geometry in zip(paths, geometries, strict=True) if not path.exists()}
    events = read_events(trace) if missing else ()
    for path, geometry in missing.items():
        with atomic(path) as scratch:
            scratch.write_text(json.dumps(dict(zip(COUNTERS, run(*events, geometry).tolist(), strict=True))))
    return [json.loads(path.read_text()) for path in paths]


def kind_of(opcode: str, space: int) -> int:
    if space not in (Space.GLOBAL, Space.LOCAL):
        return BARRIER if re.match(r"BAR\.(SYNC|RED)", opcode) else AWAIT_COPIES if "DEPBAR" in opcode else OTHER
    if opcode.startswith(("ATOM", "RED")):
        return ATOMIC
    return STORE if opcode.startswith("ST") else BYPASS if re.search(r"STRONG\.(GPU|SYS)|BYPASS", opcode) else LOAD


def read_events(trace):
    """The events of all warps, where each warp's events start, and where each block's warps start."""
    events, lengths, blocks = [], [], []
    for chunk in trace.chunks():
        code = chunk.code.to_pylist()
        facts = np.array([(kind_of(r["opcode"], r["space"]), r["width"], r["space"] == Space.LOCAL) for r in code])
        registers = np.array([[*r["destinations"], -1][:1] + [*r["sources"], -1, -1, -1, -1][:4] for r in code])
        columns = [chunk.warps["steps"], chunk.steps["code"], *chunk.addresses.columns, chunk.patterns["mask"]]
        offsets = chunk.patterns["offsets"].flatten().to_numpy().reshape(-1, 32)
        found, counts = coalesce(facts, registers, *(column.to_numpy() for column in columns), offsets)
        events.append(found.copy()), lengths.append(counts), blocks.append(chunk.warps["block"].to_numpy())
    blocks = np.concatenate(blocks)
    first_warps = np.append(np.unique(blocks, return_index=True)[1], len(blocks))
    return np.concatenate(events), np.append(0, np.cumsum(np.concatenate(lengths))), first_warps


@numba.njit(cache=True)
def coalesce(facts, registers, warp_steps, steps, address_step, base, pattern, masks, offsets):
    events, counts = np.empty(len(steps) + 128 * len(base), EVENT), np.zeros(len(warp_steps), np.int64)
    step = row = end = 0
    for warp in range(len(warp_steps)):
        pending, gap, waits, start = np.zeros(REGISTERS + 1, np.bool_), 0, False, end
        for _ in range(warp_steps[warp]):
            (kind, width, local), operands, first = facts[steps[step]], registers[steps[step]], end
            gap += 1
            for source in operands[1:]:
                if kind == AWAIT_COPIES or (source >= 0 and pending[source]):
                    pending[:], waits = False, True
            if kind == BARRIER:
                events[end].line, events[end].words = 0, 0
                end += 1
            while row < len(base) and address_step[row] == step:
                for lane in range(32 if kind <= ATOMIC else 0):
                    if masks[pattern[row]] >> lane & 1:
                        address = base[row] + offsets[pattern[row], lane]
                        for word in range(address // 4, (address + width + 3) // 4):
                            # A local word of all 32 lanes makes one line.
                            line, bit = (LOCAL_LINES + word % (1 << 22), lane) if local else (word // 32, word % 32)
                            at = end - 1
                            while at >= first and events[at].line != line:
                                at -= 1
                            if at < first:
                                at, end = end, end + 1
                                events[at].line, events[at].words = line, 0
                            events[at].words |= 1 << bit
                row += 1
            for at in range(first, end):
                events[at].kind, events[at].gap, events[at].waits = kind, min(gap, 65535), waits
                gap, waits = 0, False
            if end > first and operands[0] >= 0:
                pending[operands[0] : operands[0] + max(width // 4, 1)] = True
            step += 1
        counts[warp] = end - start
    return events[:end], counts


@numba.njit(cache=True, inline="always")
def sectors_of(words):
    return (words & 0xFF > 0) | (words & 0xFF00 > 0) << 1 | (words & 0xFF0000 > 0) << 2 | (words >> 24 > 0) << 3


@numba.njit(cache=True, inline="always")
def whole_sectors(words):
    return 15 & ~sectors_of(~words & 0xFFFFFFFF)


@numba.njit(cache=True, inline="always")
def count(sectors):
    return (sectors & 1) + (sectors >> 1 & 1) + (sectors >> 2 & 1) + (sectors >> 3 & 1)


@numba.njit(cache=True, inline="always")
def set_of(line, sets):
    """As in hardware, consecutive lines fill the sets evenly; the higher bits scramble where each run starts."""
    return (line + ((line // sets * 0x1E3779B97F4A7C15) >> 33 & 0x3FFFFFFF)) % sets


@numba.njit(cache=True)
def write_back(cache, which, group, way, counters):
    written = cache[which, group, WRITTEN, way]
    counters[DRAM_WRITES] += count(sectors_of(written))
    counters[DRAM_READS] += count(sectors_of(written) & ~cache[which, group, VALID, way])
    cache[which, group, VALID, way] |= sectors_of(written)
    cache[which, group, WRITTEN, way] = 0


@numba.njit(cache=True)
def look_up(cache, which, line, serial, counters):
    """The set and way of a line in cache number `which`. If it is absent, it replaces the least recently used."""
    group, way = set_of(line, cache.shape[1]), 0
    while way < cache.shape[3] and cache[which, group, TAG, way] != line + 1:
        way += 1
    if way == cache.shape[3]:
        way = np.argmin(cache[which, group, USED])
        write_back(cache, which, group, way, counters)
        cache[which, group, TAG, way], cache[which, group, VALID, way], cache[which, group, READY, way] = line + 1, 0, 0
    cache[which, group, USED, way] = serial
    return group, way


@numba.njit(cache=True)
def access_l2(l2, near, line, kind, words, sectors, serial, geometry, counters):
    """The cycles that it takes."""
    home = set_of(line >> 5, geometry.partitions)
    if near != home:
        counters[L2_SECTORS] += count(sectors)
        group, way = look_up(l2, near, line, serial, counters)
        missed = 0 if kind == STORE else sectors & ~l2[near, group, VALID, way]
        counters[L2_HITS] += count(sectors & ~missed)
        l2[near, group, VALID, way] |= whole_sectors(words) if kind == STORE else sectors
        sectors = sectors if kind in (STORE, ATOMIC) else missed
        if not sectors:
            return L2_CYCLES
    group, way = look_up(l2, home, line, serial, counters)
    missed = 0 if kind == STORE else sectors & ~l2[home, group, VALID, way]
    counters[L2_SECTORS] += count(sectors)
    counters[L2_HITS] += count(sectors & ~missed)
    fetched = missed | (missed & 0b0101) << 1 | (missed & 0b1010) >> 1 if geometry.fetch == 64 else missed
    counters[DRAM_READS] += count(fetched & ~l2[home, group, VALID, way])
    l2[home, group, VALID, way] |= fetched
    if kind in (STORE, ATOMIC):
        was_clean = l2[home, group, WRITTEN, way] == 0
        l2[home, group, WRITTEN, way] |= words
        l2[home, group, VALID, way] |= whole_sectors(l2[home, group, WRITTEN, way])
        if was_clean and np.count_nonzero(l2[home, group, WRITTEN]) > geometry.dirty_share * l2.shape[3] + 0.5:
            age = np.where(l2[home, group, WRITTEN] > 0, l2[home, group, USED], serial + 1)
            write_back(l2, home, group, np.argmin(age), counters)
    return DRAM_CYCLES if missed else L2_CYCLES


@numba.njit(cache=True)
def new_caches(number, lines, ways):
    sets = max(round(lines / ways), 1)
    return np.zeros((number, sets, 5, max(round(lines / sets), 1)), np.int64)


@numba.njit(cache=True)
def run(events, first_event, first_warp, geometry):
    np.random.seed(1)
    sms, blocks, counters = geometry.sms, len(first_warp) - 1, np.zeros(len(COUNTERS), np.int64)
    l1 = new_caches(sms, geometry.l1_lines, geometry.l1_ways)
    l2 = new_caches(geometry.partitions, geometry.l2_lines // geometry.partitions, geometry.l2_ways)
    position, loaded = first_event[:-1].copy(), np.zeros(len(first_event) - 1, np.int64)
    held = np.zeros(len(position), np.bool_)  # at a barrier
    running, arrived, slot = np.diff(first_warp), np.zeros(blocks, np.int64), np.zeros(blocks, np.int64)
    port, started, serial = np.zeros(sms, np.int64), 0, 0

    # An entry is (time, warp, block); or (time, -1, slot) for a free slot of SM number slot % sms.
    queue = [(0, 0, 0)][:0]
    for turn in range(geometry.resident):
        for place, sm in enumerate(np.random.permutation(sms)):
            heapq.heappush(queue, (turn * sms + place, -1, turn * sms + sm))
    while queue:
        now, warp, block = heapq.heappop(queue)
        if warp < 0:
            if started < blocks:
                slot[started] = block
                for warp in range(first_warp[started], first_warp[started + 1]):
                    heapq.heappush(queue, (now, warp, started))
                started += 1
            continue
        sm, at, end = slot[block] % sms, position[warp], first_event[warp + 1]
        if at == end:
            running[block] -= 1
            if not running[block]:
                heapq.heappush(queue, (now, -1, slot[block]))
        elif events[at].kind == BARRIER:
            position[warp], held[warp] = at + 1, True
            arrived[block] += 1
        else:
            while at == position[warp] or (at < end and follows_at_once(events[at], at - position[warp])):
                line, words, kind = events[at].line, np.int64(events[at].words), events[at].kind
                line += (slot[block] * 64 + warp - first_warp[block]) << 22 if line >= LOCAL_LINES else 0
                now = port[sm] = max(now, port[sm] + 1)
                serial, at, sectors = serial + 1, at + 1, sectors_of(words)
                counters[L1_SECTORS] += count(sectors)
                passed, done, group, way = sectors, now + L1_CYCLES, 0, 0
                if kind in (LOAD, STORE):
                    group, way = look_up(l1, sm, line, serial, counters)
                    counters[L1_HITS] += count(sectors & l1[sm, group, VALID, way])
                    passed = sectors if kind == STORE else sectors & ~l1[sm, group, VALID, way]
                    l1[sm, group, VALID, way] |= sectors
                if passed:
                    cycles = access_l2(l2, sm % len(l2), line, kind, words, passed, serial, geometry, counters)
                    done = now + int(cycles * np.random.uniform(0.75, 1.25))
                if kind == LOAD:  # a hit on a line that is still on its way waits for it
                    l1[sm, group, READY, way] = done = max(done, l1[sm, group, READY, way])
                if kind != STORE:
                    loaded[warp] = max(loaded[warp], done)
            position[warp] = at
            heapq.heappush(queue, (next_time(events, at, end, now, loaded[warp]), warp, block))
        if 0 < running[block] == arrived[block]:
            arrived[block] = 0
            for warp in range(first_warp[block], first_warp[block + 1]):
                if held[warp]:
                    held[warp] = False
                    time = next_time(events, position[warp], first_event[warp + 1], now, loaded[warp])
                    heapq.heappush(queue, (time, warp, block))
    return counters


@numba.njit(cache=True)
def follows_at_once(event, lines_so_far):
    """The lines of one request stay together, and schedulers are greedy: a warp goes on until it has to wait."""
    return event.gap == 0 or (event.gap <= 8 and lines_so_far < 512 and not event.waits and event.kind != BARRIER)


@numba.njit(cache=True)
def next_time(events, at, end, now, loaded):
    if at == end:
        return max(now, loaded)
    return (max(now, loaded) if events[at].waits else now) + INSTRUCTION_CYCLES * np.int64(events[at].gap)
