"""Textures and surfaces, by the rules in the CUDA programming guide's "Texture Fetching". There are no mipmaps."""

from collections.abc import Iterator

import numpy as np

from jaxmodel.native.flow import each, loop, routine, when
from jaxmodel.native.storage import Array, Struct, Variable, spill
from jaxmodel.native.values import F32, I32, U32, U64, Value, clip, constant, intrinsic, isnan, maximum, where
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.formats import HALF, widen
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.instructions.transfers import HINTS, SIZES, cell_type
from jaxmodel.tracer.machine import moving
from jaxmodel.tracer.machine.addressing import locate, record
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import LANE_NUMBERS, first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.state import Status, Use
from jaxmodel.tracer.machine.textures import BORDER, CLAMP, DESCRIPTOR, MIRROR, WRAP
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.traces import opcodes
from jaxmodel.traces.schema import LANES, Space

CHANNELS = 4
_WEIGHT_STEPS = 256  # a filter's weights have 8 fractional bits
_GATHERED_CORNERS = (2, 3, 1, 0)  # bit n of a corner says which side it is on along axis n
_ZEROS = constant(0, U32).spread(LANES)


def _each_texture(w: Warp, handles: Value) -> Iterator[tuple[Struct, Value]]:
    """A descriptor, and the lanes that name it. Python passes through the caller's loop once."""
    rest = Variable(w.mask)
    with loop() as leave_if:
        leave_if(rest.value == 0)
        handle = handles[first_lane(rest.value)]
        mask, table = to_mask(handles == handle) & rest.value, w.machine.textures
        texture = Array(table.start, DESCRIPTOR)[where(handle.astype(U64) < table.size, handle, 0)]
        with when(texture.channels == 0):
            w.machine.fault.mask = mask
            w.stop(Status.UNBOUND)
        rest.value &= ~mask
        yield texture, mask


def _has_first_lane(w: Warp, mask: Value) -> Value:
    """A trace gives an instruction one access: that of its first lane's texture."""
    return first_lane(mask) == first_lane(w.mask)


def _handle(w: Warp, operands: list[Operand]) -> Value:
    """It is in a register, or at a word of a constant bank."""
    if operands[0].kind != "bits":
        return w.word(operands[0])
    bank, word = (operand.number for operand in operands)
    return Array(w.bank_address(bank, constant(4 * word, U32), 4), U32)[0]


def _address(texture: Struct, byte: Value, row: Value, layer: Value) -> Value:
    rows = layer.astype(U64) * texture.array("shape")[1].astype(U64) + row.astype(U64)
    return (texture.start + rows * texture.pitch + byte.astype(U64)).spread(LANES)


@routine
def _folded(index: Value, length: Value, mode: Value) -> Value:
    """An index within the texture, by the axis's address mode."""
    period = where(mode == MIRROR, 2 * length, length)
    folded = Variable(index)
    with when((mode == WRAP) | (mode == MIRROR)):
        rest = index % period
        rest = where(rest < 0, rest + period, rest)
        folded.value = where(rest < length, rest, period - 1 - rest)
    return clip(folded.value, 0, length - 1)


@routine
def _channel(texture: Struct, pointers: Value) -> Value:
    """A channel of any type, as the 32 bits that a fetch returns."""
    bits, kind = 8 * texture.channel_bytes, texture.kind
    word = Array(constant(0, U64), U32).gather(pointers >> 2)
    top = word << 32 - bits - 8 * (pointers.astype(U32) & 3)
    whole = where(kind == ord("i"), (top.view(I32) >> 32 - bits).view(U32), top >> 32 - bits)
    largest = (constant(1, U32) << bits - (kind == ord("i")).astype(U32)) - 1
    fraction = maximum(whole.view(I32).astype(F32) / largest.astype(F32), -1).view(U32)
    real = where(bits == HALF.bits, widen(whole, HALF).view(U32), whole)
    return where(kind == ord("f"), real, where(texture.normalized_values != 0, fraction, whole))


def _arguments(i: Instruction, w: Warp, first: Operand, second: Operand, count: int, bindless: bool) -> list[Value]:
    """The layer and the coordinates, and then any handle and level of detail. SCR splits them evenly in two."""
    extra = bindless + ("LL" in i or "LB" in i)
    split = (count + extra + 1) // 2 if "SCR" in i else count
    return [w.word(*((first, n) if n < split else (second, n - split))).spread(LANES) for n in range(count + bindless)]


def _position(i: Instruction, texture: Struct, axis: int, coordinate: Value, blends: Value) -> tuple[Value, Value]:
    """The index of the first texel along an axis, and the weight of the next."""
    if i.name == "TLD":
        return coordinate.view(I32), _ZEROS.view(F32)
    scale = where(texture.normalized_coordinates != 0, texture.array("shape")[axis].astype(F32), 1)
    place = coordinate.view(F32) * scale - where(blends, constant(0.5, F32), 0)
    place = where(isnan(place), 0, clip(place, -(2**30), 2**30))
    whole = intrinsic("floor", place)
    return whole.astype(I32), intrinsic("rint", (place - whole) * _WEIGHT_STEPS) / _WEIGHT_STEPS


def _mode(i: Instruction, texture: Struct, axis: int) -> Value:
    """Only normalized coordinates wrap or mirror. One row, which a 1D fetch reads as 2D, has no border above it."""
    mode = texture.array("address_modes")[axis]
    heeded = (texture.normalized_coordinates != 0) | (mode == BORDER)
    heeded &= (texture.array("shape")[axis] > 1) | (axis == 0)
    return constant(BORDER, U32) if i.name == "TLD" else where(heeded, mode, CLAMP)


@implements("TEX TLD TLD4", "SCR B LL LZ LB NODEP NDV [RGBA]", fixed=3)
def fetch(i: Instruction, w: Warp) -> None:
    """TEX takes real coordinates, and TLD indices. TLD4 gives one channel of the four texels that a filter blends."""
    at = next(n for n, operand in enumerate(i.values) if operand.kind == "name")
    (later, d, *sources), geometry = i.values[:at], i.values[at].suffix
    if "CUBE" in geometry:
        raise Unsupported("cube maps")
    bindless = sources[-1].kind == "R"  # the handle is among the arguments
    layered, axes = geometry.startswith("ARRAY"), int(geometry[-2])
    arguments = _arguments(i, w, sources[0], sources[1], layered + axes, bindless)
    handles = arguments.pop() if bindless else _handle(w, [x for x in sources if x.kind != "R"])
    results = [Variable(_ZEROS) for _ in range(CHANNELS)]
    for texture, mask in _each_texture(w, handles):
        for result, value in zip(results, _sample(i, w, texture, mask, arguments, layered), strict=True):
            result.value = where(to_lanes(mask), value, result.value)
    wanted = i.values[-1].number if at + 1 < len(i.values) else 0xF
    for n, result in enumerate(result for channel, result in enumerate(results) if wanted >> channel & 1):
        w.write(d if n < 2 else later, result.value, n % 2)


def _sample(
    i: Instruction, w: Warp, texture: Struct, mask: Value, arguments: list[Value], layered: bool
) -> list[Value]:
    gathers, shape = i.name == "TLD4", texture.array("shape")
    blends = ((texture.linear != 0) & (i.name == "TEX")) | gathers
    positions = [_position(i, texture, axis, x, blends) for axis, x in enumerate(arguments[layered:])]
    layer = clip(arguments[0].view(I32), 0, shape[2] - 1) if layered else _ZEROS.view(I32)
    sums = Array(spill(constant(0, F32).spread(CHANNELS * LANES)).address, np.dtype((U32, LANES)))
    for corner in each(where(blends, constant(1 << len(positions), U32), 1)):
        indices, weight, outside = [layer & 0, layer & 0, layer], constant(1, F32), _ZEROS != 0
        for axis, (first, fraction) in enumerate(positions):
            far, mode = corner & 1 << axis != 0, _mode(i, texture, axis)
            indices[axis] = _folded(index := first + far.astype(I32), shape[axis], mode)
            outside |= (mode == BORDER) & (indices[axis] != index)
            weight *= where(far, fraction, 1 - fraction)
        texel_bytes = texture.channels * texture.channel_bytes
        addresses = _address(texture, indices[0].view(U32) * texel_bytes, *indices[1:])
        last = locate(w, addresses + (texel_bytes - 1).astype(U64), mask, Space.GLOBAL, 1, Use.READ)
        with when((corner == 0) & _has_first_lane(w, mask)):
            record(w, addresses & ~3, mask, Space.GLOBAL)
        for channel in each(texture.channels):
            value = _channel(texture, last + 1 - texel_bytes.astype(U64) + channel * texture.channel_bytes.astype(U64))
            value = where(outside, 0 if i.name == "TLD" else _border(texture, channel), value)
            if gathers:
                with when(channel == i.pick({"R": 0, "G": 1, "A": 3}, 2)):
                    sums[corner] = value
            else:
                blended = sums[channel].view(F32) + where(weight == 0, 0, weight * value.view(F32))
                sums[channel] = where(blends, blended.view(U32), value)
    return [sums[n] for n in (_GATHERED_CORNERS if gathers else range(CHANNELS))]


def _border(texture: Struct, channel: Value) -> Value:
    colour = texture.array("border")[channel]
    is_real = (texture.kind == ord("f")) | (texture.normalized_values != 0)
    return where(is_real, colour.view(U32), clip(colour, -(2**30), 2**30).astype(I32).view(U32))


@implements("SULD SUST", f"{HINTS} {SIZES} D BA [123]D(_ARRAY)? TRAP IGN", fixed=2)
def load_or_store_surface(i: Instruction, w: Warp) -> None:
    """The first coordinate counts bytes. Outside the surface, IGN reads zeros and drops writes; the default clamps."""
    loads, size = i.name == "SULD", opcodes.width(i.opcode)
    data, place = i.values[:2] if loads else i.values[1::-1]
    geometry = next(modifier for modifier in i.modifiers if modifier[1:2] == "D")
    axes = [*range(int(geometry[0])), *[2] * geometry.endswith("ARRAY")]
    given = {axis: w.word(place.terms[0], n) for n, axis in enumerate(axes) if place.terms}
    cells = Variable(moving.read_cells(w, [data], size) & (0 if loads else -1))
    for texture, mask in _each_texture(w, _handle(w, i.values[2:])):
        shape, inside, indices = texture.array("shape"), mask, []
        lasts = shape[0] * (texture.channels * texture.channel_bytes).view(I32) - size, shape[1] - 1, shape[2] - 1
        for axis, last in enumerate(lasts):
            indices.append(clip(index := given.get(axis, _ZEROS).view(I32), 0, last))
            inside &= to_mask(indices[axis] == index)
        if "TRAP" in i:
            with when(inside != mask):
                w.machine.fault.mask = mask & ~inside
                w.stop(Status.OFF_SURFACE)
        moved = inside if "IGN" in i else mask
        with when(moved != 0):
            pointers = locate(
                w, addresses := _address(texture, *indices), moved, Space.GLOBAL, size, Use.READ if loads else Use.WRITE
            )
            with when(_has_first_lane(w, mask)):
                record(w, addresses, moved, Space.GLOBAL)
            if loads:
                lanes = to_lanes(moved)[LANE_NUMBERS.repeat(cells.value.lanes // LANES)]
                cells.value = where(lanes, moving.gather(w, pointers, size), cells.value)
            else:
                moving.scatter(w, moved, pointers, cells.value)
    if loads:
        moving.write_cells(w, [data], cells.value.view(cell_type(i)))
