"""The runtime's structs, as CUDA 13's driver_types.h and texture_types.h lay them out. Unused tails are left off."""

from ctypes import Structure, c_float, c_int, c_uint, c_uint64


class Dim3(Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))

    def triple(self) -> tuple[int, int, int]:
        return self.x, self.y, self.z


class Extent(Structure):
    _fields_ = (("width", c_uint64), ("height", c_uint64), ("depth", c_uint64))


class PitchedPointer(Structure):
    _fields_ = (("address", c_uint64), ("pitch", c_uint64), ("width", c_uint64), ("height", c_uint64))


class CopyEnd(Structure):
    """An array or a pointer, and a position in it."""

    _fields_ = (("array", c_uint64), ("x", c_uint64), ("y", c_uint64), ("z", c_uint64), ("pointer", PitchedPointer))


class Copy3D(Structure):
    _fields_ = (("source", CopyEnd), ("target", CopyEnd), ("extent", Extent), ("kind", c_int))


class Fill2D(Structure):
    _fields_ = (
        ("address", c_uint64),
        ("pitch", c_uint64),
        ("value", c_uint),
        ("element_bytes", c_uint),
        ("width", c_uint64),
        ("height", c_uint64),
    )


class PointerAttributes(Structure):
    _fields_ = (("kind", c_int), ("device", c_int), ("device_pointer", c_uint64), ("host_pointer", c_uint64))


class ChannelFormat(Structure):
    _fields_ = (("bits", c_int * 4), ("kind", c_int))


class Resource(Structure):
    """`address` is an array's handle, for that kind. Linear memory has its bytes in `width`."""

    _fields_ = (
        ("kind", c_int),
        ("address", c_uint64),
        ("format", ChannelFormat),
        ("width", c_uint64),
        ("height", c_uint64),
        ("pitch", c_uint64),
    )


class Sampler(Structure):
    """`cudaTextureDesc`."""

    _fields_ = (
        ("address_modes", c_int * 3),
        ("linear", c_int),
        ("normalized_values", c_int),
        ("srgb", c_int),
        ("border", c_float * 4),
        ("normalized_coordinates", c_int),
    )


class FunctionAttributes(Structure):
    _fields_ = (
        ("shared_bytes", c_uint64),
        ("constant_bytes", c_uint64),
        ("local_bytes", c_uint64),
        ("block_threads", c_int),
        ("registers", c_int),
        ("ptx_version", c_int),
        ("binary_version", c_int),
        ("cache_mode", c_int),
        ("dynamic_shared", c_int),
        ("carveout", c_int),
        ("clusters", c_int * 6),
    )


class LaunchConfiguration(Structure):
    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        ("shared", c_uint64),
        ("stream", c_uint64),
        ("attributes", c_uint64),
        ("attribute_count", c_uint),
    )


class LaunchAttribute(Structure):
    _fields_ = (("kind", c_int), ("padding", c_int), ("value", c_uint * 16))


class KernelNode(Structure):
    _fields_ = (("function", c_uint64), ("grid", Dim3), ("block", Dim3), ("shared", c_uint), ("arguments", c_uint64))
