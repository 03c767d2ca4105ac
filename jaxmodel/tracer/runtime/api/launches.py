"""Kernel launches."""

import time
from dataclasses import dataclass
from math import prod
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.names import short_name
from jaxmodel.tracer import grid, loader
from jaxmodel.tracer.runtime.api.functions import resident_blocks
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.client import HungUp
from jaxmodel.tracer.runtime.context import Context, Stream, Work
from jaxmodel.tracer.runtime.modules import Function
from jaxmodel.tracer.runtime.repeats import Outcome
from jaxmodel.tracer.runtime.structs import Dim3, LaunchAttribute, LaunchConfiguration
from jaxmodel.traces.schema import Launch

# A kernel that runs this long may be waiting for the host, through pinned or managed memory. The host then goes on.
RELEASE_SECONDS = 0.5
HOST_SECONDS = 5  # that a waiting kernel gives the host's other threads, once one is blocked in its next call
_COOPERATIVE, _CLUSTER = 2, 4  # values of cudaLaunchAttributeID


@dataclass(frozen=True)
class Request:
    """A launch, with all that it takes from the host."""

    function: Function
    launch: Launch
    parameters: tuple[bytes, ...]


def read_request(context: Context, address: int, blocks: Dim3, threads: Dim3, arguments: int, shared: int) -> Request:
    function = context.function(address)
    kernel, name = function.kernel, short_name(function.name)
    if kernel.clustered:
        raise _in_clusters(context, function)
    if shared > function.dynamic_shared:
        reason = f"{name} asks for {shared} bytes of dynamic shared memory, and may have {function.dynamic_shared}"
        raise CudaError(Status.INVALID_VALUE, reason)
    if 0 in (*blocks.triple(), *threads.triple()):
        raise CudaError(Status.INVALID_CONFIGURATION, f"{name} has an empty grid or block")
    try:
        launch = loader.describe(kernel, context.device, blocks.triple(), threads.triple(), shared, name)
    except InputError as error:
        raise CudaError(Status.INVALID_CONFIGURATION, str(error)) from None
    parameters = context.client.read_pointed(arguments, [size for _, size in kernel.parameters])
    return Request(function, launch, tuple(parameters))


def _in_clusters(context: Context, function: Function) -> InputError:
    return InputError(
        f"{context.recorder.source}: {short_name(function.name)} runs in clusters, which is not supported"
    )


def launching(context: Context, request: Request, ends_call: bool = False) -> Work:
    """`ends_call` says that nothing follows the launch, so that the call may return before it is done."""
    function, recorder, module = request.function, context.recorder, request.function.module

    def work(stream: int) -> None:
        for mirror in context.mirrors.values():
            context.client.copy(mirror.allocation.address, mirror.host, len(mirror.allocation.data))
        context.client.finish()
        traced = recorder.wants(function.name)
        key = request, *context.textures.items()
        if outcome := context.repeats.replay(key, traced):
            recorder.repeats += 1
        else:
            may_return = ends_call and bool(context.repeats.exposed) and not context.mirrors
            outcome = context.repeats.run(key, module.allocations, lambda: _run(context, request, traced, may_return))
        context.printed += outcome.printed
        for mirror in context.mirrors.values():
            context.client.copy(mirror.host, mirror.allocation.address, len(mirror.allocation.data))
        recorder.add_launch(function.name, outcome.trace if traced else None, stream, context.application)
        if traced and recorder.has_all(other.name for other in context.functions.values()):
            recorder.cut_short = True
            raise HungUp

    return work


def _run(context: Context, request: Request, traced: bool, may_return: bool) -> Outcome:
    function, recorder, client = request.function, context.recorder, context.client
    parameters = {
        offset: value for (offset, _), value in zip(function.kernel.parameters, request.parameters, strict=True)
    }
    image = function.module.loaded.image(function.kernel, request.launch, context.device, parameters)
    printed, start, host_ran = bytearray(), time.monotonic(), 0.0

    def tick() -> None:
        recorder.tick()
        if may_return and time.monotonic() - start > RELEASE_SECONDS:
            client.answer(Status.SUCCESS)

    def awaits_host() -> bool:
        nonlocal host_ran
        if not may_return:
            return False
        client.answer(Status.SUCCESS)
        if not client.has_called(patience=0.01):
            host_ran = time.monotonic()
        return time.monotonic() - max(host_ran, start) < HOST_SECONDS

    options: dict[str, Any] = {"textures": context.textures, "output": printed.extend}
    options |= {"tick": tick, "awaits_host": awaits_host}
    trace = None
    try:
        if traced:
            trace = grid.record(function.program, image, recorder.source, exposed=context.repeats.exposed, **options)
            trace = recorder.shared(trace)
        else:
            grid.execute(function.program, image, **options)
    except BaseException as error:
        context.printed += printed
        if isinstance(error, InputError):
            raise InputError(f"launch {recorder.launches + 1}, {short_name(function.name)}: {error}") from None
        raise
    # No hash covers the device's heap, its clock, or what the host did meanwhile.
    uses_heap = function.program.calls_driver and bool({"malloc", "free"} & {*image.services.values()})
    return Outcome(trace, bytes(printed), client.in_call and not uses_heap and not function.program.reads_clock)


def _launch(context: Context, request: Request, stream: int, cooperative: bool) -> None:
    launch = request.launch
    if cooperative:
        dynamic_shared = launch.shared_bytes - request.function.kernel.shared_bytes
        most = context.device.sms * resident_blocks(context, request.function, launch.threads, dynamic_shared)
        if launch.blocks > most:
            reason = f"{short_name(launch.name)} has {launch.blocks} blocks, and the GPU holds {most} at once"
            raise CudaError(Status.COOPERATIVE_LAUNCH_TOO_LARGE, reason)
    context.submit(stream, launching(context, request, ends_call=context.lookup(stream, Stream).capture is None))


@call("cudaLaunchKernel", "__cudaLaunchKernel")
def launch_kernel(
    context: Context, function: Pointer, blocks: Dim3, threads: Dim3, arguments: Pointer, shared: Size, stream: Handle
) -> None:
    _launch(context, read_request(context, function, blocks, threads, arguments, shared), stream, cooperative=False)


@call("cudaLaunchCooperativeKernel")
def launch_cooperative(
    context: Context, function: Pointer, blocks: Dim3, threads: Dim3, arguments: Pointer, shared: Size, stream: Handle
) -> None:
    _launch(context, read_request(context, function, blocks, threads, arguments, shared), stream, cooperative=True)


@call("cudaLaunchKernelExC")
def launch_with_attributes(context: Context, configuration: Pointer, function: Pointer, arguments: Pointer) -> None:
    given = context.client.read_value(configuration, LaunchConfiguration)
    count = given.attribute_count
    listed = context.client.read_value(given.attributes, LaunchAttribute * count) if count else []
    values = {attribute.kind: attribute.value for attribute in listed}
    if prod(values.get(_CLUSTER, [1])[:3]) > 1:
        raise _in_clusters(context, context.function(function))
    request = read_request(context, function, given.grid, given.block, arguments, given.shared)
    _launch(context, request, given.stream, cooperative=bool(values.get(_COOPERATIVE, [0])[0]))
