"""From a program and a launch to a trace."""

import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer import arguments, devices, loader, textures
from jaxmodel.tracer.compile import compiler, cubin, sass, signatures, toolkit
from jaxmodel.tracer.compile.cuda_source import Options
from jaxmodel.tracer.engine import MAX_STEPS, Program
from jaxmodel.tracer.grid import record
from jaxmodel.tracer.memory import GlobalMemory
from jaxmodel.traces.options import Shape, triple
from jaxmodel.traces.schema import Trace

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu


def trace(
    program: str | bytes | os.PathLike,
    kernel: str | None = None,
    grid: Shape = 1,
    block: Shape = 32,
    args: Sequence[Any] = (),
    *,
    gpu: "str | Path | Gpu | None" = None,
    shared: int = 0,
    variables: Mapping[str, Any] | None = None,
    defines: Mapping[str, object] | None = None,
    includes: Sequence[str | os.PathLike] = (),
    fast_math: bool = False,
    flags: str | Sequence[str] = (),
    blocks: int | Literal["all"] | None = None,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Trace:
    """Compile a kernel for a GPU, run it on the CPU, and return its trace.

    Args:
        program: CUDA C++, PTX, a cubin or a fatbin: a file, or the text or bytes themselves.
        kernel: Its name, plain (`scale`), templated (`scale<float>`) or mangled. Optional if there is only one.
        grid, block: The launch shape, of one to three lengths.
        args: Numbers, NumPy arrays, tuples for structs, or texts such as `"random:float32:1024"`. The arrays hold
            the kernel's results afterwards, unless the trace is `sampled` or an error is raised.
        gpu: Whose machine code and limits to use. By default an H100, or for a cubin the GPU nearest to it.
        shared: Bytes of dynamic shared memory a block.
        variables: Values for `__constant__` and `__device__` variables, by name.
        defines, includes, fast_math: As the compiler's `-D`, `-I` and `--use_fast_math`.
        flags: Any others of nvcc, such as `"-std=c++20 -maxrregcount=64"`; for PTX, of ptxas.
        blocks: How many blocks to run, or `"all"`. By default a grid is sampled if it would take too long.
        max_steps: The instructions after which a warp counts as stuck in an endless loop.
        seed: For the `random:` arrays.
        progress: Called with the blocks done, and their total.
    """
    toolkit.root()
    shapes = triple(grid, "grid"), triple(block, "block")
    if blocks not in (None, "all") and (not isinstance(blocks, int | np.integer) or blocks < 1):
        raise InputError(f"the blocks to run are a number above 0, or 'all'; not {blocks!r}")
    if isinstance(args, str | np.ndarray):
        raise InputError("`args` is a list with an item for each parameter")
    random = np.random.default_rng(seed)
    values = [arguments.resolve(argument, random) for argument in args]
    assigned = {name: arguments.resolve(value, random) for name, value in (variables or {}).items()}

    device = devices.device(devices.DEFAULT_GPU if gpu is None else gpu)
    options = Options(defines or {}, includes, fast_math, _split(flags))
    module = compiler.build(program, device.architecture, kernel, options)
    binary = cubin.read(module.cubin, module.source)
    if not device.architecture.runs(binary.version):
        if gpu is not None:
            raise InputError(
                f"{module.source}: is code for sm_{binary.version}, which {device.name} does not run; "
                f"compile it with -arch=sm_{device.architecture.version}, or leave out --gpu"
            )
        device = devices.device_for(binary.version)
    elif device.note:
        logging.getLogger("jaxmodel").warning(device.note)
    chosen = binary.kernel(signatures.choose(module, binary.kernels, kernel))
    launch = loader.describe(chosen, device, *shapes, shared, module.source)
    memory = GlobalMemory()
    values, bound = textures.bind(values, memory)
    parameters = arguments.pack(chosen.name, signatures.parameters(module, chosen), values, memory)
    loaded = loader.load(binary, memory)
    loaded.assign(assigned)
    image = loaded.image(chosen, launch, device, parameters)

    recorded = record(
        Program(sass.disassemble(module, chosen, loaded.address)),
        image,
        module.source,
        count=launch.blocks if blocks == "all" else blocks,
        results=False,
        progress=progress or (lambda done, total: None),
        max_steps=max_steps,
        textures=bound,
    )
    if not recorded.sampled:
        memory.commit()
    return recorded


def _split(flags: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise InputError(f"the compiler flags {flags!r}: {str(error).lower()}") from None
