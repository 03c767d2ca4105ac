"""The kernels and variables that a program registers as it starts, and what it may ask of a kernel."""

from ctypes import c_int
from math import prod

from jaxmodel.errors import InputError
from jaxmodel.tracer.devices import CLUSTER_BLOCKS, PORTABLE_CLUSTER_BLOCKS, SHARED_UNIT
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context
from jaxmodel.tracer.runtime.modules import Function, Module
from jaxmodel.tracer.runtime.structs import FunctionAttributes

_DYNAMIC_SHARED, _CARVEOUT, _CLUSTER_AXES, _LARGE_CLUSTERS = 8, 9, (11, 12, 13), 14  # values of cudaFuncAttribute


@call("jaxmodel_lacks")
def lacking(context: Context, name: Pointer) -> None:
    function = context.client.read_text(name)
    if function.startswith(("cuda", "__cuda")):
        raise InputError(f"{context.recorder.source}: calls {function}, which is not supported (see docs/running.md)")
    raise InputError(
        f"{context.recorder.source}: calls {function}, of a closed library that needs a real GPU; "
        "leave that call out, or trace the program on a GPU"
    )


@call("__cudaRegisterFatBinary")
def register_module(context: Context, wrapper: Pointer) -> int:
    context.modules[wrapper] = Module(context.client, wrapper, context.memory, context.device, context.recorder.source)
    return wrapper


@call("__cudaUnregisterFatBinary")
def unregister_module(context: Context, handle: Handle) -> None:
    module = context.modules.pop(handle, None)
    context.functions = {key: function for key, function in context.functions.items() if function.module is not module}


@call("__cudaRegisterFunction")
def register_function(context: Context, module: Handle, address: Pointer, name: Pointer) -> None:
    # A template that several files instantiate has one address, and equal code in each.
    context.functions.setdefault(address, Function(context.modules[module], context.client.read_text(name)))


@call("__cudaRegisterVar")
def register_variable(context: Context, module: Handle, address: Pointer, unused: Pointer, name: Pointer) -> None:
    context.variables[address] = context.modules[module], context.client.read_text(name)


@call("__cudaRegisterManagedVar")
def register_managed(context: Context, module: Handle, pointer: Pointer, unused: Pointer, name: Pointer) -> None:
    """Host code reaches the variable through `pointer`."""
    owner, symbol = context.modules[module], context.client.read_text(name)
    address, _ = owner.loaded.variable(symbol)
    context.variables[address] = context.variables[pointer] = owner, symbol
    context.repeats.exposed.update(owner.allocations)
    context.client.write(pointer, address)


@call("__cudaRegisterFatBinaryEnd", "__cudaRegisterHostVar", "__cudaRegisterUnifiedTable")
@call("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
def no_effect(context: Context) -> None:
    pass


@call("__cudaGetKernel", "cudaGetKernel")
def kernel_handle(context: Context, result: Pointer, function: Pointer) -> None:
    context.function(function)
    context.client.write(result, function)


def _block_threads(context: Context, function: Function) -> int:
    kernel = function.kernel
    most = context.device.block_threads(kernel.registers)
    return min(most, prod(kernel.largest_block or kernel.exact_block or [most]))


@call("cudaFuncGetAttributes")
def attributes(context: Context, result: Pointer, address: Pointer) -> None:
    function = context.function(address)
    found = FunctionAttributes(
        shared_bytes=function.kernel.shared_bytes,
        constant_bytes=len(function.module.binary.data(".nv.constant3")),
        local_bytes=function.kernel.stack_bytes,
        block_threads=_block_threads(context, function),
        registers=function.kernel.registers,
        ptx_version=function.module.code.ptx_version,  # CUB chooses its tuning by this
        binary_version=function.module.binary.version,
        dynamic_shared=function.dynamic_shared,
        carveout=function.carveout,
    )
    context.client.write(result, found)


@call("cudaFuncSetAttribute", "cudaKernelSetAttributeForDevice")
def set_attribute(context: Context, address: Pointer, attribute: Int, value: Int) -> None:
    function = context.function(address)
    if attribute == _DYNAMIC_SHARED:
        if not 0 <= value <= (most := context.device.block_shared - function.kernel.shared_bytes):
            raise CudaError(Status.INVALID_VALUE, f"it asks for {value} bytes of shared memory, and may have {most}")
        function.asked_shared = value
    elif attribute == _CARVEOUT:
        function.carveout = value
    elif attribute in _CLUSTER_AXES:
        function.asked_cluster[_CLUSTER_AXES.index(attribute)] = value
    elif attribute == _LARGE_CLUSTERS:
        function.most_cluster_blocks = CLUSTER_BLOCKS if value else PORTABLE_CLUSTER_BLOCKS


def resident_blocks(context: Context, function: Function, threads: int, dynamic_shared: int) -> int:
    """On one SM."""
    kernel = function.kernel
    if threads > context.device.block_threads(kernel.registers) or dynamic_shared > function.dynamic_shared:
        return 0
    return context.device.resident(threads, kernel.registers, kernel.shared_bytes + dynamic_shared)


@call("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def occupancy(context: Context, result: Pointer, address: Pointer, threads: Int, dynamic_shared: Size) -> None:
    if threads < 1:
        raise CudaError(Status.INVALID_VALUE, "a block has no threads")
    context.client.write(result, c_int(resident_blocks(context, context.function(address), threads, dynamic_shared)))


@call("cudaOccupancyAvailableDynamicSMemPerBlock")
def available_shared(context: Context, result: Pointer, address: Pointer, blocks: Int, threads: Int) -> None:
    function, device = context.function(address), context.device
    if min(blocks, threads) < 1 or resident_blocks(context, function, threads, 0) < blocks:
        raise CudaError(Status.INVALID_VALUE, f"an SM cannot hold {blocks} such blocks")
    share = device.sm_shared // blocks // SHARED_UNIT * SHARED_UNIT - device.architecture.reserved_shared
    context.client.write(result, max(min(share - function.kernel.shared_bytes, function.dynamic_shared), 0))
