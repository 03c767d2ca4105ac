"""Carries out a launch: from memory if it is a repeat, and otherwise on the engine."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.names import short_name
from jaxmodel.tracer import grid
from jaxmodel.tracer.engine import uses_heap
from jaxmodel.tracer.memory import Allocation
from jaxmodel.tracer.runtime.calls import Status
from jaxmodel.tracer.runtime.client import HungUp
from jaxmodel.tracer.runtime.context import Context, Work
from jaxmodel.tracer.runtime.modules import Function
from jaxmodel.tracer.runtime.repeats import Outcome
from jaxmodel.traces.schema import Launch

RELEASE_SECONDS = 0.5  # a kernel that polls memory, and runs this long, may be waiting for the host
HOST_SECONDS = 5  # that a waiting kernel gives the host's other threads, once one is blocked in its next call


@dataclass(frozen=True)
class Request:
    """A launch, with all that it takes from the host."""

    function: Function
    launch: Launch
    parameters: tuple[bytes, ...]
    cluster: tuple[int, ...] | None = None


def launching(context: Context, request: Request, ends_call: bool = False) -> Work:
    """`ends_call` says that nothing follows the launch, so that the call may return before it is done."""
    name, recorder, client = request.function.name, context.recorder, context.client

    def work(stream: int) -> None:
        for mirror in context.mirrors.values():
            client.copy(mirror.allocation.address, mirror.host, len(mirror.allocation.data))
        client.finish()
        traced = recorder.wants(name)
        last = recorder.is_last_wanted(name, (function.name for function in context.functions.values()))
        key = request, *context.textures.items()
        if outcome := context.repeats.replay(key, traced):
            recorder.repeats += 1
        else:
            host = _Host(context, ends_call, request.function.program.blocks_interact)
            execute = partial(_execute, context, request, host, traced, results=not last)
            outcome = context.repeats.run(key, request.function.module.allocations, execute)
        context.printed += outcome.printed
        for mirror in context.mirrors.values():
            client.copy(mirror.host, mirror.allocation.address, len(mirror.allocation.data))
        trace = outcome.trace if traced else None
        if trace and (pinned := context.pinned_among(outcome.touched)):
            trace = replace(trace, host_ranges=pinned)
        recorder.add_launch(name, trace, stream, context.application)
        if last:
            recorder.cut_short = True
            raise HungUp

    return work


class _Host:
    """The host waits in its call while a kernel runs, unless the kernel may be waiting for it, through its memory."""

    def __init__(self, context: Context, ends_call: bool, kernel_polls: bool) -> None:
        self.client, self.recorder, self.exposed = context.client, context.recorder, context.repeats.exposed
        self.may_go_on = ends_call and bool(self.exposed) and not context.mirrors
        self.goes_on_soon = self.may_go_on and kernel_polls
        self.start = self.last_ran = time.monotonic()

    def may_touch(self) -> Collection[Allocation]:
        """While the kernel runs."""
        return self.exposed if self.exposed and (self.goes_on_soon or self.client.has_other_threads()) else ()

    def tick(self) -> None:
        self.recorder.tick()
        if self.goes_on_soon and time.monotonic() - self.start > RELEASE_SECONDS:
            self.client.answer(Status.SUCCESS)

    def may_yet_write(self) -> bool:
        if not self.may_go_on:
            return False
        self.client.answer(Status.SUCCESS)
        if not self.client.has_called(patience=0.01):
            self.last_ran = time.monotonic()
        return time.monotonic() - self.last_ran < HOST_SECONDS


def _execute(context: Context, request: Request, host: _Host, traced: bool, results: bool) -> Outcome:
    function, recorder, program = request.function, context.recorder, request.function.program
    offsets = (offset for offset, _ in function.kernel.parameters)
    parameters = dict(zip(offsets, request.parameters, strict=True))
    kernel = function.kernel
    if program.spare_stack and context.stack_bytes > kernel.stack_bytes:
        kernel = replace(kernel, stack_bytes=context.stack_bytes)
    image = function.module.loaded.image(kernel, request.launch, context.device, parameters, request.cluster)
    printed, trace = bytearray(), None
    settings: dict[str, Any] = {"textures": context.textures, "output": printed.extend}
    settings |= {"tick": host.tick, "awaits_host": host.may_yet_write, "max_steps": recorder.max_steps}
    try:
        if traced:
            settings |= {"results": results, "exposed": host.may_touch(), "store": recorder.store}
            trace = recorder.shared(grid.record(program, image, recorder.source, **settings))
        else:
            grid.execute(program, image, **settings)
    except BaseException as error:
        context.printed += printed
        if isinstance(error, InputError):
            raise InputError(f"launch {recorder.launches + 1}, {short_name(function.name)}: {error}") from None
        raise
    # No hash covers the device's heap, its clock, or what the host did meanwhile.
    repeatable = results and context.client.in_call and not uses_heap(program, image) and not program.reads_clock
    return Outcome(trace, bytes(printed), repeatable)
