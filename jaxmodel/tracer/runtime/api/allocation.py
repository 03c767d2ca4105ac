"""Device, managed, pinned and registered memory, and pools."""

from ctypes import c_int

from jaxmodel.tracer.memory import SIZE, START
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Mirror, Stream
from jaxmodel.tracer.runtime.structs import Extent, PitchedPointer, PointerAttributes

PITCH_ALIGNMENT = 512
_MEMORY_TYPES = {"pinned": 1, "device": 2, "managed": 3}
_DEFAULT_POOL = 1
_POOL_FLAGS = (1, 2, 3)  # the attributes that are an `int`; the others have 64 bits
_POOL_USAGE = (5, 6, 7, 8)


def pitch_of(width: int) -> int:
    return -(-width // PITCH_ALIGNMENT) * PITCH_ALIGNMENT


@call("cudaMalloc", "cudaMallocAsync", "cudaMallocFromPoolAsync")
def allocate(context: Context, result: Pointer, size: Size) -> None:
    context.client.write(result, context.allocate(size, "device"))


@call("cudaMallocManaged")
def allocate_managed(context: Context, result: Pointer, size: Size) -> None:
    context.client.write(result, context.allocate(size, "managed"))


@call("cudaMallocHost", "cudaHostAlloc")
def allocate_pinned(context: Context, result: Pointer, size: Size) -> None:
    context.client.write(result, context.allocate(size, "pinned"))


@call("cudaMallocPitch")
def allocate_2d(context: Context, result: Pointer, pitch: Pointer, width: Size, height: Size) -> None:
    context.client.write(result, context.allocate(pitch_of(width) * height, "device"))
    context.client.write(pitch, pitch_of(width))


@call("cudaMalloc3D")
def allocate_3d(context: Context, result: Pointer, extent: Extent) -> None:
    pitch = pitch_of(extent.width)
    address = context.allocate(pitch * extent.height * extent.depth, "device")
    context.client.write(result, PitchedPointer(address, pitch, extent.width, extent.height))


@call("cudaFree", "cudaFreeHost", "cudaFreeAsync")
def free(context: Context, address: Pointer, stream: Handle = 0) -> None:
    if not stream or context.lookup(stream, Stream).capture is None:  # a graph needs its memory each time that it runs
        context.free(address)


@call("cudaMemGetInfo")
def memory_info(context: Context, unused: Pointer, total: Pointer) -> None:
    context.client.write_if_asked(unused, context.capacity - context.used)
    context.client.write_if_asked(total, context.capacity)


@call("cudaHostRegister")
def register(context: Context, address: Pointer, size: Size) -> None:
    context.registered[address] = size


@call("cudaHostUnregister")
def unregister(context: Context, address: Pointer) -> None:
    if context.registered.pop(address, None) is None:
        raise CudaError(Status.HOST_MEMORY_NOT_REGISTERED, "that memory was not registered")
    if mirror := context.mirrors.pop(address, None):
        context.free(mirror.allocation.address)


def _device_pointer(context: Context, address: int) -> int:
    """0 for plain host memory."""
    if 0 <= address - START < SIZE:
        return address if context.memory.find(address) else 0
    for start, size in context.registered.items():
        if start <= address < start + size:
            if start not in context.mirrors:
                context.mirrors[start] = Mirror(start, context.allocations[context.allocate(size, "pinned")][0])
            return context.mirrors[start].allocation.address + address - start
    return 0


@call("cudaHostGetDevicePointer")
def device_pointer(context: Context, result: Pointer, address: Pointer) -> None:
    if not (found := _device_pointer(context, address)):
        raise CudaError(Status.INVALID_VALUE, "that memory is neither pinned nor registered")
    context.client.write(result, found)


@call("cudaPointerGetAttributes")
def pointer_attributes(context: Context, result: Pointer, address: Pointer) -> None:
    attributes = PointerAttributes(device=-2, host_pointer=address)
    if allocation := context.memory.find(found := _device_pointer(context, address)):
        _, kind = context.allocations.get(allocation.address, (None, "device"))
        attributes = PointerAttributes(_MEMORY_TYPES[kind], 0, found, 0 if kind == "device" else address)
    context.client.write(result, attributes)


@call("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool", "cudaMemGetDefaultMemPool", "cudaMemGetMemPool")
def default_pool(context: Context, result: Pointer) -> None:
    context.client.write(result, _DEFAULT_POOL)


@call("cudaMemPoolCreate")
def create_pool(context: Context, result: Pointer) -> None:
    context.client.write(result, context.new_handle())


@call("cudaMemPoolSetAttribute")
def set_pool_attribute(context: Context, pool: Handle, attribute: Int, value: Pointer) -> None:
    content = context.client.read(value, 4 if attribute in _POOL_FLAGS else 8)
    context.settings["pool", pool, attribute] = int.from_bytes(content, "little")


@call("cudaMemPoolGetAttribute")
def pool_attribute(context: Context, pool: Handle, attribute: Int, result: Pointer) -> None:
    value = context.settings.get(("pool", pool, attribute), int(attribute in _POOL_FLAGS))
    value = context.used if attribute in _POOL_USAGE else value
    context.client.write(result, c_int(value) if attribute in _POOL_FLAGS else value)


@call("cudaMemAdvise", "cudaMemPrefetchAsync", "cudaMemPrefetchBatchAsync", "cudaStreamAttachMemAsync")
@call("cudaMemPoolDestroy", "cudaMemPoolTrimTo", "cudaMemPoolSetAccess", "cudaDeviceSetMemPool", "cudaMemSetMemPool")
def placement_hint(context: Context) -> None:
    """There is one memory, so nothing needs moving."""
