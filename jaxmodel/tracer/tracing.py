"""From a program and a launch to a trace."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer import arguments, loader, packing
from jaxmodel.tracer.compile import compiler, cubin, sass, signatures, toolkit
from jaxmodel.tracer.grid import Runner
from jaxmodel.tracer.memory import GlobalMemory
from jaxmodel.tracer.program import Program
from jaxmodel.traces.options import Shape, triple
from jaxmodel.traces.schema import Trace

MAX_STEPS = 500_000


def trace(
    program: str | bytes | os.PathLike,
    kernel: str | None = None,
    grid: Shape = 1,
    block: Shape = 32,
    args: Sequence[Any] = (),
    *,
    shared: int = 0,
    variables: Mapping[str, Any] | None = None,
    defines: Mapping[str, object] | None = None,
    includes: Sequence[str | os.PathLike] = (),
    fast_math: bool = False,
    blocks: int | Literal["all"] | None = None,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Trace:
    """Compile a kernel for sm_90, run it on the CPU, and return its trace.

    Args:
        program: CUDA C++, PTX or an sm_90 cubin: a file, or the text or bytes themselves.
        kernel: Its name, plain (`scale`), templated (`scale<float>`) or mangled. Optional if there is only one.
        grid, block: The launch shape, of one to three lengths.
        args: Numbers, NumPy arrays, tuples for structs, or texts such as `"random:float32:1024"`. The arrays hold
            the kernel's results afterwards, unless the trace is `sampled` or an error is raised.
        shared: Bytes of dynamic shared memory a block.
        variables: Values for `__constant__` and `__device__` variables, by name.
        defines, includes, fast_math: As the compiler's `-D`, `-I` and `--use_fast_math`.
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

    module = compiler.build(program, kernel, defines or {}, includes, fast_math)
    binary = cubin.read(module.cubin, module.source)
    chosen = binary.kernel(signatures.choose(module, binary.kernels, kernel))
    launch = loader.describe(chosen, *shapes, shared, module.source)
    memory = GlobalMemory()
    parameters = arguments.pack(chosen.name, signatures.parameters(module, chosen), values, memory)
    image = loader.load(binary, chosen, launch, parameters, assigned, memory)

    runner = Runner(Program(sass.disassemble(module, chosen)), image, max_steps, progress or (lambda done, total: None))
    packed, count = runner.trace(launch.blocks if blocks == "all" else blocks)
    if count == launch.blocks:
        memory.commit()
    return packing.to_trace(packed, launch, module.source, sampled=count < launch.blocks)
