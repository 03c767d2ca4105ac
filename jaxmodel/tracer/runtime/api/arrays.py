"""CUDA arrays, which are pitched rows in ordinary memory here, and the textures and surfaces that read them."""

from ctypes import c_uint
from dataclasses import dataclass
from itertools import count

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.machine.textures import Texture
from jaxmodel.tracer.runtime.api.copies import Box, Place, copying
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Work
from jaxmodel.tracer.runtime.structs import ChannelFormat, Copy3D, CopyEnd, Extent, Resource, Sampler

_ARRAY, _LINEAR, _PITCHED = 0, 2, 3  # values of cudaResourceType
_CHANNEL_KINDS = "iuf"  # by cudaChannelFormatKind


@dataclass(frozen=True)
class Array:
    address: int
    format: ChannelFormat
    extent: Extent  # in texels, with 0 for an axis that it lacks
    flags: int = 0
    stride: int = 0  # the pitch of memory that the program laid out itself

    @property
    def texel_bytes(self) -> int:
        return sum(self.format.bits) // 8

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.extent.width, self.extent.height or 1, self.extent.depth or 1

    @property
    def pitch(self) -> int:
        return self.stride or self.extent.width * self.texel_bytes

    def place(self, x: int, y: int = 0, z: int = 0) -> Place:
        """`x` is in bytes."""
        slice_pitch = self.pitch * self.shape[1]
        return Place(self.address + x + y * self.pitch + z * slice_pitch, self.pitch, slice_pitch)


def _channels(format: ChannelFormat) -> tuple[np.dtype, int]:
    bits = [width for width in format.bits if width]
    if not 0 <= format.kind < len(_CHANNEL_KINDS):
        raise InputError("textures of packed or compressed formats are not supported")
    if len(bits) not in (1, 2, 4) or set(bits) not in ({16}, {32}, *[{8}] * (_CHANNEL_KINDS[format.kind] != "f")):
        raise CudaError(Status.INVALID_CHANNEL_DESCRIPTOR, "a texel has 1, 2 or 4 equal channels of 8 to 32 bits")
    return np.dtype(f"{_CHANNEL_KINDS[format.kind]}{bits[0] // 8}"), len(bits)


@call("cudaMalloc3DArray")
def allocate_3d(context: Context, result: Pointer, format: Pointer, extent: Extent, flags: Int) -> None:
    texel = context.client.read_value(format, ChannelFormat)
    dtype, channels = _channels(texel)
    size = extent.width * (extent.height or 1) * (extent.depth or 1) * dtype.itemsize * channels
    context.client.write(result, context.new_handle(Array(context.allocate(size, "device"), texel, extent, flags)))


@call("cudaMallocArray")
def allocate(context: Context, result: Pointer, format: Pointer, width: Size, height: Size, flags: Int) -> None:
    allocate_3d(context, result, format, Extent(width, height, 0), flags)


@call("cudaFreeArray")
def free(context: Context, array: Handle) -> None:
    if array:
        context.free(context.destroy(array, Array).address)


@call("cudaArrayGetInfo")
def array_info(context: Context, format: Pointer, extent: Pointer, flags: Pointer, array: Handle) -> None:
    found = context.lookup(array, Array)
    for address, value in ((format, found.format), (extent, found.extent), (flags, c_uint(found.flags))):
        context.client.write_if_asked(address, value)


@call("cudaGetChannelDesc")
def channel_format(context: Context, result: Pointer, array: Handle) -> None:
    array_info(context, result, 0, 0, array)


@call("cudaMemcpyToArray", "cudaMemcpyToArrayAsync")
def copy_to(
    context: Context, array: Handle, x: Size, y: Size, source: Pointer, size: Size, kind: Int, stream: Handle = 0
) -> None:
    copy_to_2d(context, array, x, y, source, 0, size, 1, kind, stream)


@call("cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync")
def copy_from(
    context: Context, target: Pointer, array: Handle, x: Size, y: Size, size: Size, kind: Int, stream: Handle = 0
) -> None:
    copy_from_2d(context, target, 0, array, x, y, size, 1, kind, stream)


@call("cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync")
def copy_to_2d(
    context: Context,
    array: Handle,
    x: Size,
    y: Size,
    source: Pointer,
    pitch: Size,
    width: Size,
    height: Size,
    kind: Int,
    stream: Handle = 0,
) -> None:
    target = context.lookup(array, Array).place(x, y)
    context.submit(stream, copying(context, target, Place(source, pitch), Box(width, height), kind))


@call("cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync")
def copy_from_2d(
    context: Context,
    target: Pointer,
    pitch: Size,
    array: Handle,
    x: Size,
    y: Size,
    width: Size,
    height: Size,
    kind: Int,
    stream: Handle = 0,
) -> None:
    source = context.lookup(array, Array).place(x, y)
    context.submit(stream, copying(context, Place(target, pitch), source, Box(width, height), kind))


@call("cudaMemcpy2DArrayToArray")
def copy_between(
    context: Context,
    target: Handle,
    target_x: Size,
    target_y: Size,
    source: Handle,
    x: Size,
    y: Size,
    width: Size,
    height: Size,
    kind: Int,
) -> None:
    place = context.lookup(target, Array).place(target_x, target_y)
    copy_from_2d(context, place.address, place.pitch, source, x, y, width, height, kind)


def copying_3d(context: Context, parameters: int) -> Work:
    """Widths and positions are in texels where they concern an array, and otherwise in bytes."""
    copy = context.client.read_value(parameters, Copy3D)
    arrays = {end.array: context.lookup(end.array, Array) for end in (copy.target, copy.source) if end.array}
    unit = max((array.texel_bytes for array in arrays.values()), default=1)

    def place(end: CopyEnd) -> Place:
        if end.array:
            return arrays[end.array].place(end.x * unit, end.y, end.z)
        pitch, slice_pitch = end.pointer.pitch, end.pointer.pitch * end.pointer.height
        return Place(end.pointer.address + end.x + end.y * pitch + end.z * slice_pitch, pitch, slice_pitch)

    box = Box(copy.extent.width * unit, copy.extent.height, copy.extent.depth)
    return copying(context, place(copy.target), place(copy.source), box, copy.kind)


@call("cudaMemcpy3D", "cudaMemcpy3DAsync")
def copy_3d(context: Context, parameters: Pointer, stream: Handle = 0) -> None:
    context.submit(stream, copying_3d(context, parameters))


def _texels(context: Context, resource: Resource) -> Array:
    if resource.kind == _ARRAY:
        return context.lookup(resource.address, Array)
    if resource.kind not in (_LINEAR, _PITCHED):
        raise InputError("mipmapped textures are not supported")
    if context.owner(resource.address) is None:
        raise CudaError(Status.INVALID_VALUE, "its texels are not in device memory")
    dtype, channels = _channels(resource.format)
    if resource.kind == _LINEAR:
        return Array(resource.address, resource.format, Extent(resource.width // (dtype.itemsize * channels)))
    return Array(resource.address, resource.format, Extent(resource.width, resource.height), stride=resource.pitch)


@call("cudaCreateTextureObject")
def create_texture(context: Context, result: Pointer, resource: Pointer, sampling: Pointer) -> None:
    texels = _texels(context, context.client.read_value(resource, Resource))
    sampler = context.client.read_value(sampling, Sampler) if sampling else Sampler()
    dtype, channels = _channels(texels.format)
    handle = next(number for number in count(1) if number not in context.textures)
    context.textures[handle] = Texture(
        address=texels.address,
        shape=texels.shape,
        pitch=texels.pitch,
        dtype=dtype,
        channels=channels,
        normalized_coordinates=bool(sampler.normalized_coordinates),
        normalized_values=bool(sampler.normalized_values),
        linear=bool(sampler.linear),
        address_modes=tuple(sampler.address_modes),
        border=tuple(sampler.border),
    )
    context.client.write(result, handle)


@call("cudaCreateSurfaceObject")
def create_surface(context: Context, result: Pointer, resource: Pointer) -> None:
    create_texture(context, result, resource, 0)


@call("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy_texture(context: Context, handle: Handle) -> None:
    context.textures.pop(handle, None)
