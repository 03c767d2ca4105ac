"""From a launch as a user describes it, to machine code and memory that are ready to run."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer import arguments, devices, loader, textures, triton_launch
from jaxmodel.tracer.compile import compiler, cubin, sass, signatures
from jaxmodel.tracer.compile.assembler import Module
from jaxmodel.tracer.compile.cuda_source import Options
from jaxmodel.tracer.engine import Program
from jaxmodel.tracer.memory import GlobalMemory
from jaxmodel.traces.options import triple


class Call(NamedTuple):
    """The fields are those of `trace`."""

    program: Any  # a `Module`, once it is compiled
    kernel: str | None
    grid: Any
    block: Any
    args: Sequence[Any]
    shared: Any
    variables: Mapping[str, Any]
    options: Options
    keywords: Mapping[str, Any]  # of a Triton function
    cluster: Any = None


class Ready(NamedTuple):
    program: Program
    image: loader.Image
    source: str
    settings: dict[str, Any]  # of `Execution`
    loaded: loader.Loaded


def resolved(call: Call, seed: int) -> Call:
    """With arrays in place of the texts that describe them. Among a Triton function's keywords, a text is a text."""
    if isinstance(call.args, str | np.ndarray | Mapping):
        raise InputError("`args` is a list with an item for each parameter")
    random = np.random.default_rng(seed)
    return call._replace(
        args=[arguments.resolve(argument, random) for argument in call.args],
        variables={name: arguments.resolve(value, random) for name, value in call.variables.items()},
        keywords={
            name: value if isinstance(value, str) else arguments.resolve(value, random)
            for name, value in call.keywords.items()
        },
    )


def compiled(call: Call, device: devices.Device) -> Call:
    """A Triton function decides its own block, shared memory and parameters."""
    if isinstance(call.program, Module):
        return call
    if triton_launch.is_triton(call.program):
        if call.block is not None or call.shared or call.kernel or any(call.options[1:]):
            raise InputError(
                "a Triton function takes grid=, args= and its own keywords, such as BLOCK=1024 and num_warps=8; "
                "not a kernel's name, a block, shared memory or compiler flags"
            )
        keywords = {**call.options.defines, **call.keywords}
        built = triton_launch.build(call.program, call.grid, call.args, keywords, device)
        return call._replace(**built._asdict(), keywords={})
    if call.keywords:
        raise InputError(f"unknown keyword {next(iter(call.keywords))!r}; give a macro as defines={{NAME: VALUE}}")
    grid, block = triple(call.grid, "grid"), triple(32 if call.block is None else call.block, "block")
    module = compiler.build(call.program, device.architecture, call.kernel, call.options)
    return call._replace(program=module, grid=grid, block=block)


def device_that_runs(module: Module, device: devices.Device, is_chosen: bool) -> devices.Device:
    """Machine code that is already compiled chooses its own GPU, unless the user has."""
    version = cubin.read(module.cubin, module.source).version
    if device.architecture.runs(version):
        if device.note:
            logging.getLogger("jaxmodel").warning(device.note)
        return device
    if is_chosen:
        raise InputError(
            f"{module.source}: is code for sm_{version}, which {device.name} does not run; "
            f"compile it with -arch=sm_{device.architecture.version}, or leave out --gpu"
        )
    return devices.device_for(version)


def prepare(call: Call, device: devices.Device) -> Ready:
    """`call` is compiled. Its arrays are copied to a memory of their own."""
    module = call.program
    binary = cubin.read(module.cubin, module.source)
    chosen = binary.kernel(signatures.choose(module, binary.kernels, call.kernel))
    cluster = None if call.cluster is None else triple(call.cluster, "cluster")
    launch = loader.describe(chosen, device, call.grid, call.block, call.shared, module.source, cluster)
    memory = GlobalMemory()
    values, bound = textures.bind(list(call.args), memory)
    parameters = arguments.pack(chosen.name, signatures.parameters(module, chosen), values, memory)
    loaded = loader.Loaded(binary, memory)
    loaded.assign(call.variables)
    image = loaded.image(chosen, launch, device, parameters, cluster)
    program = Program(sass.disassemble(module, chosen, loaded.address))
    return Ready(program, image, module.source, {"textures": bound}, loaded)


def renew(ready: Ready, call: Call) -> None:
    """Put memory back as it was before any block ran."""
    memory = ready.image.memory
    for allocation in memory.allocations:
        for span in memory.written_spans(allocation):
            allocation.data[span] = 0 if allocation.host is None else allocation.host[span]
        memory.read[allocation.pages] = memory.written[allocation.pages] = 0
    ready.loaded.reset()
    ready.loaded.assign(call.variables)


def require_blocks(blocks: object) -> None:
    if blocks not in (None, "all") and (not isinstance(blocks, int | np.integer) or blocks < 1):
        raise InputError(f"the blocks to run are a number above 0, or 'all'; not {blocks!r}")
