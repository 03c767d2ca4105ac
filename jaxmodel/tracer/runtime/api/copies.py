"""Copies and fills of one to three dimensions, to and from pointers and symbols."""

from typing import NamedTuple

from jaxmodel.tracer.memory import Allocation
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Work
from jaxmodel.tracer.runtime.recorder import Copy
from jaxmodel.tracer.runtime.structs import Extent, PitchedPointer

_FROM_DEVICE, _TO_DEVICE = (2, 3), (1, 3)  # values of cudaMemcpyKind
BY_POINTER = 4  # the kind that leaves it to the pointers


class Box(NamedTuple):
    width: int  # bytes
    rows: int = 1
    slices: int = 1


class Place(NamedTuple):
    """The corner of a box in memory, and the bytes from one row and from one slice to the next."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def span(self, box: Box) -> int:
        return (box.slices - 1) * self.slice_pitch + (box.rows - 1) * self.pitch + box.width


def _checked(context: Context, place: Place, box: Box, on_device: bool) -> tuple[Place, Allocation | None]:
    if box.rows > 1 and place.pitch < box.width:
        raise CudaError(Status.INVALID_PITCH_VALUE, "a row is wider than its pitch")
    allocation = context.owner(place.address, place.span(box))
    if not place.address or (on_device and allocation is None):
        raise CudaError(Status.INVALID_VALUE, "a pointer is null, or is the host's where the device's is due")
    for mirror in context.mirrors.values():
        if mirror.allocation is allocation:
            return place._replace(address=mirror.host + place.address - mirror.allocation.address), None
    return place, allocation


def _in_device_memory(context: Context, allocation: Allocation | None) -> bool:
    return allocation is not None and context.allocations.get(allocation.address, (None, ""))[1] != "pinned"


def copying(context: Context, target: Place, source: Place, box: Box, kind: int) -> Work:
    if 0 in box:
        return lambda stream: None
    target, written = _checked(context, target, box, kind in _TO_DEVICE)
    source, read = _checked(context, source, box, kind in _FROM_DEVICE)
    to_device, from_device = _in_device_memory(context, written), _in_device_memory(context, read)
    size = box.width * box.rows * box.slices

    def work(stream: int) -> None:
        context.repeats.settle()
        for z in range(box.slices):
            addresses = target.address + z * target.slice_pitch, source.address + z * source.slice_pitch
            context.client.copy(*addresses, box.width, box.rows, (target.pitch, source.pitch))
        if written:
            context.repeats.changed(written)
        if to_device:
            copy = Copy("device_to_device" if from_device else "host_to_device", size)
            context.recorder.add_copy(copy, (target.address, target.span(box)))
        elif from_device:
            context.recorder.add_copy(Copy("device_to_host", size), None)

    return work


def filling(context: Context, target: Place, element: bytes, box: Box) -> Work:
    if 0 in box:
        return lambda stream: None
    target, written = _checked(context, target, box, on_device=True)

    def work(stream: int) -> None:
        context.repeats.settle()
        for z in range(box.slices):
            address = target.address + z * target.slice_pitch
            if len(set(element)) == 1:
                context.client.fill(address, element[0], box.width, box.rows, target.pitch)
            else:
                context.client.write(address, element * (box.width // len(element)))
                context.client.copy(address, address, box.width, box.rows, (target.pitch, 0))
        if written:
            context.repeats.changed(written)
        copy = Copy("fill", box.width * box.rows * box.slices)
        context.recorder.add_copy(copy, (target.address, target.span(box)))

    return work


@call("cudaMemcpy", "cudaMemcpyAsync")
def copy_1d(context: Context, target: Pointer, source: Pointer, size: Size, kind: Int, stream: Handle = 0) -> None:
    context.submit(stream, copying(context, Place(target), Place(source), Box(size), kind))


@call("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def copy_peer(
    context: Context, target: Pointer, to: Int, source: Pointer, of: Int, size: Size, stream: Handle = 0
) -> None:
    copy_1d(context, target, source, size, BY_POINTER, stream)


@call("cudaMemcpy2D", "cudaMemcpy2DAsync")
def copy_2d(
    context: Context,
    target: Pointer,
    target_pitch: Size,
    source: Pointer,
    source_pitch: Size,
    width: Size,
    height: Size,
    kind: Int,
    stream: Handle = 0,
) -> None:
    places = Place(target, target_pitch), Place(source, source_pitch)
    context.submit(stream, copying(context, *places, Box(width, height), kind))


@call("cudaMemset", "cudaMemsetAsync")
def fill_1d(context: Context, target: Pointer, value: Int, size: Size, stream: Handle = 0) -> None:
    fill_2d(context, target, 0, value, size, 1, stream)


@call("cudaMemset2D", "cudaMemset2DAsync")
def fill_2d(
    context: Context, target: Pointer, pitch: Size, value: Int, width: Size, height: Size, stream: Handle = 0
) -> None:
    context.submit(stream, filling(context, Place(target, pitch), bytes([value & 0xFF]), Box(width, height)))


@call("cudaMemset3D", "cudaMemset3DAsync")
def fill_3d(context: Context, target: PitchedPointer, value: Int, extent: Extent, stream: Handle = 0) -> None:
    place = Place(target.address, target.pitch, target.pitch * target.height)
    box = Box(extent.width, extent.height, extent.depth)
    context.submit(stream, filling(context, place, bytes([value & 0xFF]), box))


def _variable(context: Context, symbol: int, offset: int = 0, size: int = 0) -> tuple[int, int]:
    """The address of some bytes of a `__device__`, `__constant__` or `__managed__` variable, and its whole size."""
    if symbol not in context.variables:
        raise CudaError(Status.INVALID_SYMBOL, "its symbol is no __device__ or __constant__ variable")
    module, name = context.variables[symbol]
    address, whole = module.loaded.variable(name)
    if offset + size > whole:
        raise CudaError(Status.INVALID_VALUE, f"it goes past the end of {name}, which has {whole} bytes")
    return address + offset, whole


@call("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    context: Context, symbol: Pointer, source: Pointer, size: Size, offset: Size, kind: Int, stream: Handle = 0
) -> None:
    copy_1d(context, _variable(context, symbol, offset, size)[0], source, size, kind, stream)


@call("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    context: Context, target: Pointer, symbol: Pointer, size: Size, offset: Size, kind: Int, stream: Handle = 0
) -> None:
    copy_1d(context, target, _variable(context, symbol, offset, size)[0], size, kind, stream)


@call("cudaGetSymbolAddress")
def symbol_address(context: Context, result: Pointer, symbol: Pointer) -> None:
    context.client.write(result, _variable(context, symbol)[0])


@call("cudaGetSymbolSize")
def symbol_size(context: Context, result: Pointer, symbol: Pointer) -> None:
    context.client.write(result, _variable(context, symbol)[1])
