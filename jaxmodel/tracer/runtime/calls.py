"""How a Python function becomes a call of the CUDA runtime."""

import ctypes
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, TypeVar, get_args

# The C types of arguments. A struct that is passed by value is annotated with its class from structs.py.
Pointer = Annotated[int, ctypes.c_uint64]
Handle = Annotated[int, ctypes.c_uint64]
Size = Annotated[int, ctypes.c_uint64]
Int = Annotated[int, ctypes.c_int32]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Status(IntEnum):
    """Those of `cudaError_t` that are given."""

    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    INVALID_PITCH_VALUE = 12
    INVALID_SYMBOL = 13
    INVALID_CHANNEL_DESCRIPTOR = 20
    INVALID_DEVICE_FUNCTION = 98
    INVALID_DEVICE = 101
    INVALID_RESOURCE_HANDLE = 400
    ILLEGAL_STATE = 401
    HOST_MEMORY_NOT_REGISTERED = 713
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    GRAPH_EXEC_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912


class CudaError(Exception):
    """A call fails as it would on a GPU. The program gets the status, and goes on; the user gets the reason."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Call:
    name: str
    function: Callable[..., int | None]
    arguments: type[ctypes.Structure]
    gives_value: bool  # and not a status

    def __call__(self, context: Any, message: bytes) -> int:
        arguments = self.arguments.from_buffer_copy(message)
        return self.function(context, *[getattr(arguments, field[0]) for field in self.arguments._fields_]) or 0


CALLS: list[Call] = []


def call(*names: str) -> Callable[[_Function], _Function]:
    """Serve these calls with a function of a `Context` and their arguments, of which it may leave out the last.

    Only a call whose name ends in `Async` passes the parameters that have defaults.
    """

    def register(function: _Function) -> _Function:
        signature = inspect.signature(function)
        for name in names:
            fields = [
                (parameter.name, (get_args(parameter.annotation) or [parameter.annotation])[-1])
                for parameter in list(signature.parameters.values())[1:]
                if parameter.default is parameter.empty or name.endswith("Async")
            ]
            arguments = type(name, (ctypes.Structure,), {"_fields_": fields})
            CALLS.append(Call(name, function, arguments, signature.return_annotation is not None))
        return function

    return register
