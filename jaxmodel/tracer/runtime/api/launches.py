"""The calls that launch a kernel, and what a GPU checks of them."""

from math import prod

from jaxmodel.errors import InputError
from jaxmodel.names import short_name
from jaxmodel.tracer import loader
from jaxmodel.tracer.runtime.api.functions import resident_blocks
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Stream
from jaxmodel.tracer.runtime.launching import Request, launching
from jaxmodel.tracer.runtime.modules import Function
from jaxmodel.tracer.runtime.structs import Dim3, LaunchAttribute, LaunchConfiguration

_COOPERATIVE, _CLUSTER = 2, 4  # values of cudaLaunchAttributeID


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
