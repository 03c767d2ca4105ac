"""The few functions of the driver that programs written for the runtime call: those that make tensor maps."""

from ctypes import c_uint32, c_uint64

from jaxmodel.errors import InputError
from jaxmodel.tracer.machine.tensor_maps import MOST_AXES, SWIZZLES, encode
from jaxmodel.tracer.runtime.api.devices import version
from jaxmodel.tracer.runtime.calls import CudaError, Int, Pointer, Status, call
from jaxmodel.tracer.runtime.context import Context

# By CUtensorMapDataType: the element's code in the map. The last two are loaded as TF32.
_ELEMENTS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 7, 8)
_FIRST_TF32 = 11


@call("cuTensorMapEncodeTiled")
def encode_tiled(
    context: Context,
    result: Pointer,
    kind: Int,
    rank: Int,
    address: Pointer,
    lengths: Pointer,
    strides: Pointer,
    box: Pointer,
    steps: Pointer,
    interleave: Int,
    swizzle: Int,
    promotion: Int,
    nan_fill: Int,
) -> None:
    if interleave or kind not in range(len(_ELEMENTS)) or swizzle not in range(len(SWIZZLES)):
        raise InputError(
            f"{context.recorder.source}: makes a tensor map that is interleaved, or has one of Blackwell's packed "
            "types or swizzles, which is not supported"
        )
    if not 1 <= rank <= MOST_AXES:
        raise CudaError(Status.INVALID_VALUE, f"a tensor map has 1 to {MOST_AXES} axes, not {rank}")
    read = context.client.read_value
    pitches = read(strides, c_uint64 * (rank - 1))[:] if rank > 1 else []
    shapes = read(lengths, c_uint64 * rank)[:], pitches, read(box, c_uint32 * rank)[:], read(steps, c_uint32 * rank)[:]
    try:
        encoded = encode(address, _ELEMENTS[kind], *shapes, SWIZZLES[swizzle], bool(nan_fill), kind >= _FIRST_TF32)
    except ValueError as error:
        raise CudaError(Status.INVALID_VALUE, str(error)) from None
    context.client.write(result, encoded)


@call("cuTensorMapReplaceAddress")
def replace_address(context: Context, tensor_map: Pointer, address: Pointer) -> None:
    context.client.write(tensor_map, address)


@call("cuInit")
def initialize(context: Context) -> None:
    pass


call("cuDriverGetVersion")(version)
