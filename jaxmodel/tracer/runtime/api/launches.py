"""The calls that launch a kernel, and what a GPU checks of them."""

from ctypes import c_int
from math import prod

from jaxmodel.errors import InputError
from jaxmodel.names import short_name
from jaxmodel.tracer import loader
from jaxmodel.tracer.runtime.api.functions import resident_blocks
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Stream
from jaxmodel.tracer.runtime.launching import Request, launching
from jaxmodel.tracer.runtime.structs import Dim3, LaunchAttribute, LaunchConfiguration

_COOPERATIVE, _CLUSTER = 2, 4  # values of cudaLaunchAttributeID


def read_request(
    context: Context,
    address: int,
    blocks: Dim3,
    threads: Dim3,
    arguments: int,
    shared: int,
    cluster: tuple[int, ...] | None = None,
) -> Request:
    function = context.function(address)
    kernel, name = function.kernel, short_name(function.name)
    cluster = cluster or function.cluster
    if (members := prod(cluster or [1])) > function.most_cluster_blocks:
        reason = f"{name} has clusters of {members} blocks, and may have {function.most_cluster_blocks}"
        raise CudaError(Status.INVALID_CLUSTER_SIZE, reason)
    if shared > function.dynamic_shared:
        reason = f"{name} asks for {shared} bytes of dynamic shared memory, and may have {function.dynamic_shared}"
        raise CudaError(Status.INVALID_VALUE, reason)
    if 0 in (*blocks.triple(), *threads.triple()):
        raise CudaError(Status.INVALID_CONFIGURATION, f"{name} has an empty grid or block")
    try:
        launch = loader.describe(kernel, context.device, blocks.triple(), threads.triple(), shared, name, cluster)
    except InputError as error:
        raise CudaError(Status.INVALID_CONFIGURATION, str(error)) from None
    parameters = context.client.read_pointed(arguments, [size for _, size in kernel.parameters])
    return Request(function, launch, tuple(parameters), cluster)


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


def _read_configuration(context: Context, address: int) -> tuple[LaunchConfiguration, tuple[int, ...] | None, bool]:
    """With the cluster that it names, and whether it is cooperative."""
    given = context.client.read_value(address, LaunchConfiguration)
    count = given.attribute_count
    listed = context.client.read_value(given.attributes, LaunchAttribute * count) if count else []
    values = {attribute.kind: attribute.value for attribute in listed}
    return given, tuple(values.get(_CLUSTER, [])[:3]) or None, bool(values.get(_COOPERATIVE, [0])[0])


@call("cudaLaunchKernelExC")
def launch_with_attributes(context: Context, configuration: Pointer, function: Pointer, arguments: Pointer) -> None:
    given, cluster, cooperative = _read_configuration(context, configuration)
    request = read_request(context, function, given.grid, given.block, arguments, given.shared, cluster)
    _launch(context, request, given.stream, cooperative)


@call("cudaOccupancyMaxActiveClusters")
def resident_clusters(context: Context, result: Pointer, address: Pointer, configuration: Pointer) -> None:
    (given, cluster, _), function = _read_configuration(context, configuration), context.function(address)
    members = prod(cluster or function.cluster or [0])
    if not 1 <= members <= function.most_cluster_blocks:
        raise CudaError(Status.INVALID_CLUSTER_SIZE, f"a cluster may have 1 to {function.most_cluster_blocks} blocks")
    resident = resident_blocks(context, function, max(prod(given.block.triple()), 1), given.shared)
    context.client.write(result, c_int(context.device.sms // members * resident))


@call("cudaOccupancyMaxPotentialClusterSize")
def largest_cluster(context: Context, result: Pointer, address: Pointer) -> None:
    function = context.function(address)
    context.client.write(result, c_int(prod(function.cluster or [function.most_cluster_blocks])))
