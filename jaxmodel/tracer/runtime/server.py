"""Starts a program, serves the calls of each of its processes, and leaves none of them behind.

Nothing here has a name in the file system, so even a killed run leaves no litter.
"""

import ctypes
import logging
import os
import secrets
import selectors
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, BinaryIO

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.tracer.memory import SIZE, GlobalMemory
from jaxmodel.tracer.runtime.api import CALLS
from jaxmodel.tracer.runtime.calls import CudaError
from jaxmodel.tracer.runtime.client import Client, HungUp
from jaxmodel.tracer.runtime.context import Context
from jaxmodel.tracer.runtime.recorder import Recorder

POLL_SECONDS = 0.02
GRACE_SECONDS = 0.5  # for a process to flush its output, once we have hung up
_CREDENTIALS = struct.Struct("3i")
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

log = logging.getLogger("jaxmodel")


class Server:
    def __init__(self, gpu: Gpu, recorder: Recorder) -> None:
        self.gpu, self.recorder = gpu, recorder
        self._selector = selectors.DefaultSelector()
        self._refusals: set[tuple[str, int]] = set()

    def run(self, command: Sequence[str], program: str, libraries: list[bytes], **options: Any) -> int:
        """The program's exit status, negative for a signal. `options` are those of `subprocess.Popen`."""
        with ExitStack() as stack:
            stack.enter_context(closing(self._selector))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            name = f"jaxmodel-{secrets.token_hex(16)}"
            listener.bind(f"\0{name}")
            listener.listen()
            self._selector.register(listener, selectors.EVENT_READ)
            preloaded = [stack.enter_context(_nameless(library)) for library in libraries]
            environment = {**os.environ, **(options.pop("env", None) or {}), "JAXMODEL_RUNTIME": name}
            environment["LD_PRELOAD"] = ":".join(filter(None, [environment.get("LD_PRELOAD"), *preloaded]))
            # In a session of its own, Ctrl-C reaches only us, and one signal reaches all that it starts.
            process = subprocess.Popen(command, executable=program, env=environment, start_new_session=True, **options)
            try:
                self._serve(listener, process)
            finally:
                self._end(process)
        return process.returncode

    def _contexts(self) -> list[Context]:
        return [key.data for key in self._selector.get_map().values() if key.data]

    def _serve(self, listener: socket.socket, process: subprocess.Popen) -> None:
        while True:
            self.recorder.tick()
            ready = self._selector.select(POLL_SECONDS)
            for key, _ in ready:
                if key.data is None:
                    self._accept(listener)
                    continue
                try:
                    self._answer(key.data)
                except HungUp:
                    self._hang_up(key.data)
            if not ready and _has_ended(process):
                return

    def _accept(self, listener: socket.socket) -> None:
        channel, _ = listener.accept()
        credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        process, user, _ = _CREDENTIALS.unpack(credentials)
        if user != os.geteuid():
            channel.close()
            return
        with _file_in_memory(b"device-memory") as arena:
            arena.truncate(SIZE)
            client = Client(channel, process, self.recorder.tick)
            context = Context(client, GlobalMemory(arena.fileno()), self.gpu, self.recorder)
            self._selector.register(channel, selectors.EVENT_READ, context)
            with suppress(ConnectionError):
                socket.send_fds(channel, [b"\0"], [arena.fileno()])

    def _answer(self, context: Context) -> None:
        number, arguments = context.client.next_call()
        call = CALLS[number]
        context.show_printed()  # a GPU's text, too, appears at a later call
        try:
            result = call(context, arguments)
        except CudaError as error:
            if (call.name, result := error.status) not in self._refusals:
                self._refusals.add((call.name, result))
                log.warning("%s fails with error %d: %s", call.name.lstrip("_"), result, error)
        context.client.answer(result)

    def _hang_up(self, context: Context) -> None:
        self._selector.unregister(context.client.channel)
        context.show_printed()
        context.client.close()
        context.memory.clear()

    def _end(self, process: subprocess.Popen) -> None:
        try:
            deadline = time.monotonic() + GRACE_SECONDS * bool(contexts := self._contexts())
            for context in contexts:
                self._hang_up(context)
            while not _has_ended(process) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 4)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _has_ended(process: subprocess.Popen) -> bool:
    """Without collecting it, so that no other process can take its number before we signal its group."""
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _file_in_memory(name: bytes) -> BinaryIO:
    """Through the C library, since conda's Python is built without `os.memfd_create`."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(name, _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "wb")


@contextmanager
def _nameless(content: bytes) -> Iterator[str]:
    """A path by which our children can open some bytes."""
    with _file_in_memory(b"stand-in") as file:
        file.write(content)
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
