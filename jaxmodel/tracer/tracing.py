"""From a program and a launch to a trace."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jaxmodel.tracer import devices
from jaxmodel.tracer.compile import toolkit
from jaxmodel.tracer.compile.cuda_source import Options, split_flags
from jaxmodel.tracer.engine import MAX_STEPS
from jaxmodel.tracer.grid import record
from jaxmodel.tracer.preparing import Call, compiled, device_that_runs, prepare, require_blocks, resolved
from jaxmodel.traces.options import Shape
from jaxmodel.traces.schema import Trace

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu


def trace(
    program: Any,
    kernel: str | None = None,
    grid: Shape | Callable[[dict[str, Any]], Shape] = 1,
    block: Shape | None = None,
    args: Sequence[Any] = (),
    *,
    gpu: "str | Path | Gpu | None" = None,
    shared: int = 0,
    cluster: Shape | None = None,
    variables: Mapping[str, Any] | None = None,
    defines: Mapping[str, object] | None = None,
    includes: Sequence[str | os.PathLike] = (),
    fast_math: bool = False,
    flags: str | Sequence[str] = (),
    blocks: int | Literal["all"] | None = None,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
    **keywords: Any,
) -> Trace:
    """Compile a kernel for a GPU, run it on the CPU, and return its trace.

    Args:
        program: CUDA C++, PTX, a cubin or a fatbin: a file, or the text or bytes themselves. Or a Triton function.
        kernel: Its name, plain (`scale`), templated (`scale<float>`) or mangled. Optional if there is only one.
        grid, block: The launch shape, of one to three lengths; a block is 32 threads by default. Triton chooses
            its own block, and its grid may be a function of the arguments by name.
        args: Numbers, NumPy arrays, tuples for structs, or texts such as `"random:float32:1024"`. The arrays hold
            the kernel's results afterwards, unless the trace is `sampled` or an error is raised.
        gpu: Whose machine code and limits to use. By default an H100, or for a cubin the GPU nearest to it.
        shared: Bytes of dynamic shared memory a block.
        cluster: The blocks of a cluster, along up to three axes, if the kernel does not fix them itself.
        variables: Values for `__constant__` and `__device__` variables, by name.
        defines, includes, fast_math: As the compiler's `-D`, `-I` and `--use_fast_math`.
        flags: Any others of nvcc, such as `"-std=c++20 -maxrregcount=64"`; for PTX, of ptxas.
        blocks: How many blocks to run, or `"all"`. By default a grid is sampled if it would take too long.
        max_steps: The instructions after which a warp counts as stuck in an endless loop.
        seed: For the `random:` arrays.
        progress: Called with the blocks done, and their total.
        keywords: Those of a Triton launch, such as `BLOCK=1024, num_warps=8`.
    """
    toolkit.root()
    require_blocks(blocks)
    options = Options(defines or {}, includes, fast_math, split_flags(flags))
    call = resolved(Call(program, kernel, grid, block, args, shared, variables or {}, options, keywords, cluster), seed)
    device = devices.device(devices.DEFAULT_GPU if gpu is None else gpu)
    call = compiled(call, device)
    ready = prepare(call, device_that_runs(call.program, device, is_chosen=gpu is not None))
    recorded = record(
        ready.program,
        ready.image,
        ready.source,
        count=ready.image.launch.blocks if blocks == "all" else blocks,
        results=False,
        progress=progress or (lambda done, total: None),
        max_steps=max_steps,
        **ready.settings,
    )
    if not recorded.sampled:
        ready.image.memory.commit()
    return recorded
