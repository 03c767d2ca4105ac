"""Does what Triton does at a launch, without a GPU: specializes a function on its arguments, and compiles it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.arguments import arrays_of, as_torch
from jaxmodel.tracer.compile.assembler import Module
from jaxmodel.tracer.devices import Device
from jaxmodel.tracer.memory import extent, holder
from jaxmodel.tracer.tensor_maps import TensorMapArgument
from jaxmodel.tracer.values import DTYPES
from jaxmodel.traces.options import triple

OLDEST, NEWEST = (3, 5), (3, 9)  # of Triton's releases. Its private parts are used here, and each release moves some.

_SCALARS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64", "u1": "bool", "i1": "bool"}
_SCALARS |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


class Built(NamedTuple):
    program: Module
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    args: list[Any]  # those that the machine code still takes
    shared: int
    cluster: int | None


class _Pointer:
    """An array as Triton, a heuristic or a grid looks at a tensor: aligned, unless it lies within another."""

    def __init__(self, array: np.ndarray, others: Sequence[np.ndarray]) -> None:
        self.array, self._tensor = array, array if (tensor := as_torch(array)) is None else tensor
        self._offset: int = array.ctypes.data - holder(extent(array), others).ctypes.data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensor, name)

    def data_ptr(self) -> int:
        return self._offset


def is_triton(program: Any) -> bool:
    return type(program).__module__.partition(".")[0] == "triton"


def configurations(function: Any) -> list[dict[str, Any]]:
    """The keywords of each configuration of its `triton.autotune`, if it has one."""
    return [config.all_kwargs() for layer in _layers(function) for config in getattr(layer, "configs", ())]


def source_text(function: Any) -> str:
    """Changes whenever the function or any that it calls does."""
    return str(_layers(function)[-1].cache_key)


def build(function: Any, grid: Any, args: Sequence[Any], keywords: Mapping[str, Any], device: Device) -> Built:
    """`grid` is a shape, or a function of the arguments by name. `keywords` hold arguments and Triton's options."""
    *wrappers, jitted = _layers(function)  # which refuses a release that may lack what is imported here
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import create_function_from_signature

    source, name = inspect.getsourcefile(jitted.fn) or "<program>", jitted.fn.__name__
    arrays = list(map(extent, arrays_of((*args, *keywords.values()))))
    target = GPUTarget("cuda", device.architecture.version, 32)
    backend = triton.compiler.make_backend(target)
    try:
        bind = create_function_from_signature(jitted.signature, jitted.params, backend)
        args = _as_triton(tuple(args), arrays)
        keywords = {"debug": jitted.debug} | {key: _as_triton(value, arrays) for key, value in keywords.items()}
        keywords = _with_wrappers(wrappers, dict(zip(jitted.arg_names, args, strict=False)), keywords)
        bound, specialization, options = bind(*args, **keywords)
        options, signature, constants, attributes = jitted._pack_args(backend, keywords, bound, specialization, options)
    except (TypeError, KeyError, ValueError, AssertionError, AttributeError) as error:
        raise InputError(f"{source}: {name}: {str(error).replace('dynamic_func()', 'it')}") from None
    try:
        code = triton.compiler.ASTSource(jitted, signature, constants, attributes)
        built = triton.compile(code, target=target, options=options.__dict__)
    except (triton.TritonError, RuntimeError) as error:
        raise InputError(f"{source}: {name} does not compile: {_cause(error)}") from None

    facts, grid = built.metadata, triple(grid(bound) if callable(grid) else grid, "grid")
    grid = (grid[0] * facts.num_ctas, *grid[1:])
    kinds = zip(_flat(signature.values()), _flat(bound.values(), signature.values()), strict=True)
    maps = iter(getattr(facts, "tensordesc_meta", None) or ())
    values = [field for kind, value in kinds for field in _parameters(value, kind, maps)]
    scratch = prod(grid) * facts.global_scratch_size
    values += [np.zeros(scratch, np.uint8) if scratch else None, None]  # the second is for Triton's profiler
    module = Module(source, built.asm["cubin"], built.asm["ptx"])
    cluster = facts.num_ctas if facts.num_ctas > 1 else None
    return Built(module, facts.name, grid, (32 * facts.num_warps, 1, 1), values, facts.shared, cluster)


def _layers(function: Any) -> list[Any]:
    """Its `autotune` and `heuristics` from the outside in, and then the jitted function."""
    import triton

    if not OLDEST <= tuple(map(int, triton.__version__.split(".")[:2])) <= NEWEST:
        supported = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise InputError(
            f"jaxmodel works with Triton {supported}, and this is {triton.__version__}; "
            "run `pip install '.[triton]'` in jaxmodel's folder"
        )
    layers = [function]
    while is_triton(getattr(layers[-1], "fn", None)):
        layers.append(layers[-1].fn)
    if not isinstance(layers[-1], triton.JITFunction):
        raise InputError("give the function that @triton.jit returns, without TRITON_INTERPRET")
    return layers


def _with_wrappers(wrappers: list[Any], named: dict[str, Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """An autotuner's first configuration fills in what the keywords leave open, and heuristics follow from those."""
    keywords = dict(keywords)
    for wrapper in wrappers:
        if configs := getattr(wrapper, "configs", None):
            keywords = configs[0].all_kwargs() | keywords
            # Such a hook sets the shapes of descriptors' tiles. Others only clear tensors between a GPU's timed runs.
            hook = next((c.pre_hook for c in configs if c.all_kwargs().items() <= keywords.items()), None)
            if hook and any(hasattr(value, "block_shape") for value in (named | keywords).values()):
                hook(named | keywords)
        for name, heuristic in getattr(wrapper, "values", {}).items():
            keywords[name] = heuristic(named | keywords)
    return keywords


def _flat(values: Any, like: Any = None) -> Iterator[Any]:
    """The leaves of nested tuples: as deep as `like` is nested, if it is given."""
    for value, model in zip(values, values if like is None else like, strict=True):
        yield from _flat(value, model) if isinstance(model, tuple) else [value]


def _as_triton(value: Any, arrays: Sequence[np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_triton(field, arrays) for field in value)
    if isinstance(value, np.ndarray):
        return _Pointer(value, arrays)
    if isinstance(value, TensorMapArgument):
        from triton.tools.tensor_descriptor import TensorDescriptor

        array, padding = value.array, "nan" if value.nan_fill else "zero"
        strides = [stride // array.itemsize for stride in array.strides]
        return TensorDescriptor(_Pointer(array, arrays), list(array.shape), strides, list(value.box), padding)
    return value.item() if isinstance(value, np.generic) else value


def _parameters(value: Any, kind: str, maps: Iterator[dict[str, Any]]) -> list[Any]:
    """What the machine code takes for one argument. `maps` has the layout of each descriptor, on GPUs with TMA."""
    if kind == "constexpr":
        return []
    if not kind.startswith("tensordesc"):
        return [extent(value.array) if isinstance(value, _Pointer) else DTYPES[_SCALARS[kind]].type(value)]
    array, layout, nan_fill = value.base.array, [*value.shape, *value.strides], value.padding == "nan"
    if not (tiles := next(maps, None)):
        rounds = [int(value.round_f32_to_tf32)] if hasattr(value, "round_f32_to_tf32") else []  # in later releases
        return [extent(array), *layout, int(nan_fill), *rounds, *layout]
    swizzle = 16 << tiles["swizzle"] if tiles["swizzle"] else 0
    return [TensorMapArgument(array, tuple(tiles["block_size"]), swizzle, nan_fill), *layout]


def _cause(error: BaseException) -> str:
    """Triton wraps an error in an excerpt of each function that it was called from."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(getattr(error, "error_message", None) or error).split())[:300]
