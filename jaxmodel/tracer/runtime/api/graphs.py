"""Graphs, captured from streams or built node by node."""

from ctypes import c_int
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from jaxmodel.tracer.runtime.api.arrays import copying_3d
from jaxmodel.tracer.runtime.api.copies import Box, Place, copying, filling
from jaxmodel.tracer.runtime.api.launches import read_request
from jaxmodel.tracer.runtime.api.streams import calling
from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Size, Status, call
from jaxmodel.tracer.runtime.context import Context, Graph, Node, Stream, Work
from jaxmodel.tracer.runtime.launching import launching
from jaxmodel.tracer.runtime.structs import Fill2D, KernelNode

_TOPOLOGY_CHANGED = 2  # a cudaGraphExecUpdateResult


@dataclass
class Executable:
    """The work of a graph's nodes, as it was when instantiated, in an order that their edges allow."""

    steps: dict[Node, Work]

    def __call__(self, stream: int) -> None:
        for work in self.steps.values():
            work(stream)


def _instantiated(graph: Graph) -> Executable:
    try:
        order = TopologicalSorter({node: node.after for node in graph.nodes}).static_order()
        return Executable({node: node.work for node in order})
    except CycleError:
        raise CudaError(Status.INVALID_VALUE, "the graph has a cycle") from None


@call("cudaStreamBeginCapture")
def begin_capture(context: Context, stream: Handle) -> None:
    queue = context.lookup(stream, Stream)
    if queue.capture is not None:
        raise CudaError(Status.ILLEGAL_STATE, "the stream is capturing already")
    queue.capture = Graph()


@call("cudaStreamEndCapture")
def end_capture(context: Context, stream: Handle, result: Pointer) -> None:
    if (graph := context.lookup(stream, Stream).capture) is None:
        raise CudaError(Status.ILLEGAL_STATE, "the stream is not capturing")
    for joined in context.streams.values():
        if joined.capture is graph:
            joined.capture = None
    context.client.write(result, context.new_handle(graph))


@call("cudaStreamIsCapturing")
def is_capturing(context: Context, stream: Handle, result: Pointer) -> None:
    context.client.write(result, c_int(context.lookup(stream, Stream).capture is not None))


@call("cudaStreamGetCaptureInfo")
def capture_info(context: Context, stream: Handle, status: Pointer, number: Pointer, graph: Pointer) -> None:
    is_capturing(context, stream, status)
    if capture := context.lookup(stream, Stream).capture:
        context.client.write_if_asked(number, id(capture))
        context.client.write_if_asked(graph, context.new_handle(capture))


@call("cudaGraphCreate")
def create(context: Context, result: Pointer) -> None:
    context.client.write(result, context.new_handle(Graph()))


@call("cudaGraphClone")
def clone(context: Context, result: Pointer, graph: Handle) -> None:
    copies = {node: Node(node.work, []) for node in context.lookup(graph, Graph).nodes}
    for node, copy in copies.items():
        copy.after = [copies[earlier] for earlier in node.after]
    context.client.write(result, context.new_handle(Graph(list(copies.values()))))


@call("cudaGraphDestroy")
def destroy(context: Context, graph: Handle) -> None:
    context.destroy(graph, Graph)


@call("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(context: Context, result: Pointer, graph: Handle) -> None:
    context.client.write(result, context.new_handle(_instantiated(context.lookup(graph, Graph))))


@call("cudaGraphExecUpdate")
def update(context: Context, executable: Handle, graph: Handle, result: Pointer) -> None:
    old, new = context.lookup(executable, Executable), _instantiated(context.lookup(graph, Graph))
    alike = len(old.steps) == len(new.steps)
    context.client.write_if_asked(result, c_int(0 if alike else _TOPOLOGY_CHANGED))
    if not alike:
        raise CudaError(Status.GRAPH_EXEC_UPDATE_FAILURE, "the graph has other nodes than before")
    old.steps = dict(zip(old.steps, new.steps.values(), strict=True))


@call("cudaGraphExecDestroy")
def destroy_executable(context: Context, executable: Handle) -> None:
    context.destroy(executable, Executable)


@call("cudaGraphLaunch")
def launch(context: Context, executable: Handle, stream: Handle) -> None:
    context.submit(stream, context.lookup(executable, Executable))


@call("cudaGraphUpload", "cudaDeviceGraphMemTrim", "cudaThreadExchangeStreamCaptureMode")
def no_effect(context: Context) -> None:
    pass


def _handle(context: Context, node: Node) -> int:
    node.handle = node.handle or context.new_handle(node)
    return node.handle


def _nodes(context: Context, address: int, count: int) -> list[Node]:
    return [context.lookup(handle, Node) for handle in context.client.read_pointers(address, count)]


@call("cudaGraphGetNodes")
def list_nodes(context: Context, graph: Handle, result: Pointer, count: Pointer) -> None:
    nodes = context.lookup(graph, Graph).nodes
    if result:
        nodes = nodes[: context.client.read_pointers(count, 1)[0]]
        for index, node in enumerate(nodes):
            context.client.write(result + 8 * index, _handle(context, node))
    context.client.write(count, len(nodes))


@call("cudaGraphAddDependencies")
def add_edges(context: Context, graph: Handle, earlier: Pointer, later: Pointer, kinds: Pointer, count: Size) -> None:
    for first, second in zip(_nodes(context, earlier, count), _nodes(context, later, count), strict=True):
        second.after.append(first)


def _add(context: Context, result: int, graph: int, after: int, count: int, work: Work) -> None:
    node = Node(work, _nodes(context, after, count))
    context.lookup(graph, Graph).nodes.append(node)
    context.client.write(result, _handle(context, node))


def _kernel_work(context: Context, parameters: int) -> Work:
    node = context.client.read_value(parameters, KernelNode)
    return launching(context, read_request(context, node.function, node.grid, node.block, node.arguments, node.shared))


@call("cudaGraphAddEmptyNode")
def add_empty(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size) -> None:
    _add(context, result, graph, after, count, lambda stream: None)


@call("cudaGraphAddKernelNode")
def add_kernel(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size, what: Pointer) -> None:
    _add(context, result, graph, after, count, _kernel_work(context, what))


@call("cudaGraphAddMemcpyNode")
def add_copy(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size, what: Pointer) -> None:
    _add(context, result, graph, after, count, copying_3d(context, what))


@call("cudaGraphAddMemcpyNode1D")
def add_copy_1d(
    context: Context,
    result: Pointer,
    graph: Handle,
    after: Pointer,
    count: Size,
    target: Pointer,
    source: Pointer,
    size: Size,
    kind: Int,
) -> None:
    _add(context, result, graph, after, count, copying(context, Place(target), Place(source), Box(size), kind))


@call("cudaGraphAddMemsetNode")
def add_fill(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size, what: Pointer) -> None:
    fill = context.client.read_value(what, Fill2D)
    element = fill.value.to_bytes(4, "little")[: fill.element_bytes]
    box = Box(fill.width * len(element), fill.height)
    _add(context, result, graph, after, count, filling(context, Place(fill.address, fill.pitch), element, box))


@call("cudaGraphAddHostNode")
def add_host(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size, what: Pointer) -> None:
    _add(context, result, graph, after, count, calling(context, *context.client.read_pointers(what, 2)))


@call("cudaGraphAddChildGraphNode")
def add_child(context: Context, result: Pointer, graph: Handle, after: Pointer, count: Size, child: Handle) -> None:
    _add(context, result, graph, after, count, _instantiated(context.lookup(child, Graph)))


@call("cudaGraphKernelNodeSetParams")
def change_kernel(context: Context, node: Handle, parameters: Pointer) -> None:
    context.lookup(node, Node).work = _kernel_work(context, parameters)


@call("cudaGraphExecKernelNodeSetParams")
def change_instantiated_kernel(context: Context, executable: Handle, node: Handle, parameters: Pointer) -> None:
    steps = context.lookup(executable, Executable).steps
    if context.lookup(node, Node) not in steps:
        raise CudaError(Status.INVALID_VALUE, "the node is not of this graph")
    steps[context.lookup(node, Node)] = _kernel_work(context, parameters)
