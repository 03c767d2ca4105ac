"""Streams, events and host callbacks."""

from ctypes import c_float, c_int
from dataclasses import dataclass

from jaxmodel.tracer.runtime.calls import CudaError, Handle, Int, Pointer, Status, call
from jaxmodel.tracer.runtime.context import Context, Graph, Stream, Work

_UNTIMED = 2  # cudaEventDisableTiming
PRIORITIES = 0, -5  # the least and the greatest


@dataclass
class Event:
    timed: bool
    position: int | None = None  # in the run's timeline
    capture: Graph | None = None  # which a stream that waits for it joins


@call("cudaStreamCreateWithPriority")
def create_stream_with_priority(context: Context, result: Pointer, flags: Int, priority: Int) -> None:
    handle = context.new_handle()
    priority = min(max(priority, PRIORITIES[1]), PRIORITIES[0])
    context.streams[handle] = Stream(next(context.stream_numbers), flags, priority)
    context.client.write(result, handle)


@call("cudaStreamCreateWithFlags")
def create_stream_with_flags(context: Context, result: Pointer, flags: Int) -> None:
    create_stream_with_priority(context, result, flags, 0)


@call("cudaStreamCreate")
def create_stream(context: Context, result: Pointer) -> None:
    create_stream_with_priority(context, result, 0, 0)


@call("cudaStreamDestroy")
def destroy_stream(context: Context, stream: Handle) -> None:
    context.destroy(stream, Stream)


@call("cudaStreamSynchronize", "cudaStreamQuery", "cudaStreamSetAttribute", "cudaStreamCopyAttributes")
def check_stream(context: Context, stream: Handle) -> None:
    """Its work is done already, and its attributes are hints."""
    context.lookup(stream, Stream)


@call("cudaStreamGetFlags")
def stream_flags(context: Context, stream: Handle, result: Pointer) -> None:
    context.client.write(result, c_int(context.lookup(stream, Stream).flags))


@call("cudaStreamGetPriority")
def stream_priority(context: Context, stream: Handle, result: Pointer) -> None:
    context.client.write(result, c_int(context.lookup(stream, Stream).priority))


@call("cudaStreamGetId")
def stream_number(context: Context, stream: Handle, result: Pointer) -> None:
    context.client.write(result, context.lookup(stream, Stream).number)


@call("cudaStreamGetDevice")
def stream_device(context: Context, stream: Handle, result: Pointer) -> None:
    context.client.write(result, c_int(0))


@call("cudaDeviceGetStreamPriorityRange")
def priority_range(context: Context, least: Pointer, greatest: Pointer) -> None:
    for address, priority in zip((least, greatest), PRIORITIES, strict=True):
        context.client.write_if_asked(address, c_int(priority))


def calling(context: Context, function: int, *arguments: int) -> Work:
    return lambda stream: context.client.call(function, *arguments)


@call("cudaLaunchHostFunc")
def call_host(context: Context, stream: Handle, function: Pointer, data: Pointer) -> None:
    context.submit(stream, calling(context, function, data))


@call("cudaStreamAddCallback")
def add_callback(context: Context, stream: Handle, function: Pointer, data: Pointer) -> None:
    context.submit(stream, calling(context, function, stream, Status.SUCCESS, data))


@call("cudaEventCreateWithFlags")
def create_event_with_flags(context: Context, result: Pointer, flags: Int) -> None:
    context.client.write(result, context.new_handle(Event(timed=not flags & _UNTIMED)))


@call("cudaEventCreate")
def create_event(context: Context, result: Pointer) -> None:
    create_event_with_flags(context, result, 0)


@call("cudaEventDestroy")
def destroy_event(context: Context, event: Handle) -> None:
    context.destroy(event, Event)


@call("cudaEventSynchronize", "cudaEventQuery")
def check_event(context: Context, event: Handle) -> None:
    context.lookup(event, Event)


@call("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(context: Context, handle: Handle, stream: Handle) -> None:
    event = context.lookup(handle, Event)
    event.capture = context.lookup(stream, Stream).capture

    def work(stream: int) -> None:
        event.position = len(context.recorder.timeline)

    context.submit(stream, work)


@call("cudaStreamWaitEvent")
def wait_for_event(context: Context, stream: Handle, event: Handle) -> None:
    waiting, capture = context.lookup(stream, Stream), context.lookup(event, Event).capture
    if capture and any(other.capture is capture for other in context.streams.values()):
        waiting.capture = capture


@call("cudaEventElapsedTime")
def elapsed_time(context: Context, result: Pointer, start: Handle, stop: Handle) -> None:
    first, last = context.lookup(start, Event), context.lookup(stop, Event)
    if first.position is None or last.position is None or not (first.timed and last.timed):
        raise CudaError(Status.INVALID_RESOURCE_HANDLE, "an event was not recorded, or keeps no time")
    seconds = context.recorder.clock(context.recorder.timeline, *sorted((first.position, last.position)))
    context.client.write(result, c_float(1e3 * (seconds if first.position <= last.position else -seconds)))
