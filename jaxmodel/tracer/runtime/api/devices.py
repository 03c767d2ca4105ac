"""The one device that a program sees: the GPU that is being predicted."""

import ctypes
from ctypes import c_int

from jaxmodel.tracer.runtime.calls import CudaError, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context
from jaxmodel.tracer.runtime.modules import DEFAULT_SHARED

VERSION = 13000
_PROPERTIES_BYTES = 1008  # of cudaDeviceProp
_BUS_BITS = 4096  # no spec holds it: with the memory clock, it is there to give the spec's bandwidth
_STACK, _MOST_STACK = 0, 512 << 10
_LIMITS = {_STACK: 1024, 1: 1 << 20, 2: 8 << 20, 5: 64}  # by cudaLimit: stack, printf, heap and L2 fetch

# Each figure has a field in cudaDeviceProp, and names that follow `cudaDevAttr`. Those not listed are 0.
Figures = list[tuple[str, str, int | tuple[int, ...]]]
_FIXED: Figures = [
    ("warpSize", "WarpSize", 32),
    ("maxThreadsPerBlock", "MaxThreadsPerBlock", 1024),
    ("maxThreadsDim", "MaxBlockDimX MaxBlockDimY MaxBlockDimZ", (1024, 1024, 64)),
    ("maxGridSize", "MaxGridDimX MaxGridDimY MaxGridDimZ", (2**31 - 1, 65535, 65535)),
    ("sharedMemPerBlock", "MaxSharedMemoryPerBlock", DEFAULT_SHARED),
    ("regsPerBlock", "MaxRegistersPerBlock", 65536),
    ("totalConstMem", "TotalConstantMemory", 65536),
    ("memPitch", "MaxPitch", 2**31 - 1),
    ("textureAlignment", "TextureAlignment", 512),
    ("texturePitchAlignment", "TexturePitchAlignment", 32),
    ("surfaceAlignment", "SurfaceAlignment", 512),
    ("maxTexture1D", "MaxTexture1DWidth", 131072),
    ("maxTexture2D", "MaxTexture2DWidth MaxTexture2DHeight", (131072, 65536)),
    ("maxTexture3D", "MaxTexture3DWidth MaxTexture3DHeight MaxTexture3DDepth", (16384, 16384, 16384)),
    ("maxSurface1D", "MaxSurface1DWidth", 32768),
    ("maxSurface2D", "MaxSurface2DWidth MaxSurface2DHeight", (131072, 65536)),
    ("maxSurface3D", "MaxSurface3DWidth MaxSurface3DHeight MaxSurface3DDepth", (16384, 16384, 16384)),
    ("", "MaxTexture1DLinearWidth", 1 << 28),
    ("memoryBusWidth", "GlobalMemoryBusWidth", _BUS_BITS),
    ("asyncEngineCount", "AsyncEngineCount", 2),
    ("", "GpuOverlap", 1),
    ("concurrentKernels", "ConcurrentKernels", 1),
    ("unifiedAddressing", "UnifiedAddressing", 1),
    ("canMapHostMemory", "CanMapHostMemory", 1),
    ("hostRegisterSupported", "HostRegisterSupported", 1),
    ("managedMemory", "ManagedMemory", 1),
    ("concurrentManagedAccess", "ConcurrentManagedAccess", 1),
    ("memoryPoolsSupported", "MemoryPoolsSupported", 1),
    ("cooperativeLaunch", "CooperativeLaunch", 1),
    ("streamPrioritiesSupported", "StreamPrioritiesSupported", 1),
    ("computePreemptionSupported", "ComputePreemptionSupported", 1),
    ("globalL1CacheSupported", "GlobalL1CacheSupported", 1),
    ("localL1CacheSupported", "LocalL1CacheSupported", 1),
]


def _figures(context: Context) -> Figures:
    device, gpu = context.device, context.gpu
    major, minor = divmod(device.architecture.version, 10)  # of the code that runs, which libraries must agree with
    own = [
        ("major", "ComputeCapabilityMajor", major),
        ("minor", "ComputeCapabilityMinor", minor),
        ("multiProcessorCount", "MultiProcessorCount", device.sms),
        ("maxThreadsPerMultiProcessor", "MaxThreadsPerMultiProcessor", 32 * device.sm_warps),
        ("maxBlocksPerMultiProcessor", "MaxBlocksPerMultiprocessor", device.sm_blocks),
        ("regsPerMultiprocessor", "MaxRegistersPerMultiprocessor", device.sm_registers),
        ("sharedMemPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor", device.sm_shared),
        ("sharedMemPerBlockOptin", "MaxSharedMemoryPerBlockOptin", device.block_shared),
        ("reservedSharedMemPerBlock", "ReservedSharedMemoryPerBlock", device.architecture.reserved_shared),
        ("clusterLaunch", "ClusterLaunch", major >= 9),
        ("l2CacheSize", "L2CacheSize", gpu["l2.size"]),
        ("", "ClockRate", gpu["clock"] / 1e3),
        ("", "MemoryClockRate", gpu["dram.bandwidth"] / (2 * _BUS_BITS / 8) / 1e3),  # two transfers a cycle
    ]
    return _FIXED + [(field, name, min(round(value), 2**31 - 1)) for field, name, value in own]


def _require(device: int) -> None:
    if device:
        raise CudaError(Status.INVALID_DEVICE, f"it names device {device}, and there is only device 0")


@call("cudaGetDeviceProperties")
def properties(context: Context, result: Pointer, device: Int) -> None:
    from cuda.bindings.runtime import cudaDeviceProp

    _require(device)
    content = ctypes.create_string_buffer(2 * _PROPERTIES_BYTES)
    fields = cudaDeviceProp(_ptr=ctypes.addressof(content))
    for field, _, value in [*_figures(context), ("totalGlobalMem", "", context.capacity)]:
        if field:
            setattr(fields, field, value)
    content.value = context.device.name.encode()[:255]  # the first field
    context.client.write(result, content.raw[:_PROPERTIES_BYTES])


@call("cudaDeviceGetAttribute")
def attribute(context: Context, result: Pointer, number: Int, device: Int) -> None:
    from cuda.bindings.runtime import cudaDeviceAttr

    _require(device)
    if ("attribute", 1) not in context.settings:  # libraries ask before every launch
        for _, names, values in _figures(context):
            for name, value in zip(names.split(), values if isinstance(values, tuple) else [values], strict=True):
                context.settings["attribute", int(getattr(cudaDeviceAttr, f"cudaDevAttr{name}"))] = value
    context.client.write(result, c_int(context.settings.get(("attribute", number), 0)))


@call("cudaGetDeviceCount")
def device_count(context: Context, result: Pointer) -> None:
    context.client.write(result, c_int(1))


@call("cudaGetDevice", "cudaChooseDevice", "cudaDeviceCanAccessPeer", "cudaDeviceGetSharedMemConfig")
@call("cudaDeviceGetCacheConfig")
def zero(context: Context, result: Pointer) -> None:
    context.client.write(result, c_int(0))


@call("cudaSetDevice", "cudaInitDevice")
def choose_device(context: Context, device: Int) -> None:
    _require(device)


@call("cudaDeviceEnablePeerAccess", "cudaDeviceDisablePeerAccess", "cudaDeviceGetP2PAttribute")
def peer(context: Context) -> None:
    raise CudaError(Status.INVALID_DEVICE, "there is only one device")


@call("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def version(context: Context, result: Pointer) -> None:
    context.client.write(result, c_int(VERSION))


@call("cudaDeviceGetPCIBusId")
def bus_id(context: Context, result: Pointer, length: Int) -> None:
    context.client.write(result, b"0000:00:00.0"[: max(length - 1, 0)] + b"\0")


@call("cudaSetDeviceFlags")
def set_flags(context: Context, flags: Int) -> None:
    context.settings["flags"] = flags


@call("cudaGetDeviceFlags")
def get_flags(context: Context, result: Pointer) -> None:
    context.client.write(result, c_int(context.settings.get("flags", 0)))


@call("cudaDeviceSetLimit")
def set_limit(context: Context, limit: Int, value: Size) -> None:
    if limit == _STACK:
        if value > _MOST_STACK:
            raise CudaError(Status.INVALID_VALUE, f"a thread's stack may have {_MOST_STACK} bytes, not {value}")
        context.stack_bytes = value
    context.settings["limit", limit] = value


@call("cudaDeviceGetLimit")
def get_limit(context: Context, result: Pointer, limit: Int) -> None:
    context.client.write(result, context.settings.get(("limit", limit), _LIMITS.get(limit, 0)))


@call("cudaDeviceReset")
def reset(context: Context) -> None:
    context.mirrors.clear()
    for address in list(context.allocations):
        context.free(address)
    context.repeats.settle()
    for module in context.modules.values():
        if module.is_loaded:
            module.loaded.reset()
            for allocation in module.allocations:
                context.repeats.changed(allocation)


@call("cudaDeviceSynchronize", "cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache")
@call("cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig", "cudaSetValidDevices")
def no_effect(context: Context) -> None:
    pass
