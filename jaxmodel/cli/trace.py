"""`jaxmodel trace`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.options import split_assignment
from jaxmodel.cli.output import progress_bar, warn
from jaxmodel.text import plain

ARGUMENT_HELP = (
    "One for each parameter, in order: a number, a .npy file, zeros:float32:1048576, random:float32:1024x1024, "
    "random:int32:4096:0:256, or {A,B} for a struct."
)


def command(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A CUDA C++ file, PTX, a cubin or a fatbin.")],
    grid: Annotated[str, typer.Option(metavar="X[,Y,Z]", help="Blocks in the grid.")],
    block: Annotated[str, typer.Option(metavar="X[,Y,Z]", help="Threads in a block.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write.")],
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Plain, templated or mangled. Default: the only one.")
    ] = None,
    arguments: Annotated[list[str] | None, typer.Option("--arg", metavar="VALUE", help=ARGUMENT_HELP)] = None,
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="Whose machine code to make and run. Default: h100.")
    ] = None,
    shared: Annotated[int, typer.Option(min=0, metavar="BYTES", help="Dynamic shared memory a block.")] = 0,
    cluster: Annotated[
        str | None, typer.Option(metavar="X[,Y,Z]", help="Blocks in a cluster, if the kernel does not fix them.")
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option("--variable", metavar="NAME=VALUE", help="Set a __constant__ or __device__ variable."),
    ] = None,
    defines: Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None,
    includes: Annotated[list[str] | None, typer.Option("-I", metavar="FOLDER", help="Look for headers here.")] = None,
    fast_math: Annotated[bool, typer.Option("--fast-math", help="As nvcc's --use_fast_math.")] = False,
    flags: Annotated[
        list[str] | None,
        typer.Option(
            "--flags", "--nvcc-flags", metavar="FLAGS", help="Any others of nvcc: '-std=c++20 -maxrregcount=64'."
        ),
    ] = None,
    blocks: Annotated[
        str | None, typer.Option(metavar="N|all", help="Blocks to run. Default: all, or a sample of a large grid.")
    ] = None,
    max_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Instructions after which a warp counts as looping for ever.")
    ] = 100_000_000,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the random arrays.")] = 0,
) -> None:
    """Compile a kernel, run it on the CPU, and store its trace. Needs no GPU."""
    from jaxmodel.names import short_name
    from jaxmodel.traces.conversion import will_convert_to

    if blocks is not None and blocks.lower() != "all" and not blocks.isdecimal():
        raise typer.BadParameter(f"{blocks!r} is neither a number nor 'all'", param_hint="--blocks")
    will_convert_to(output)
    counts = [0]

    with progress_bar("Running blocks") as bar:

        def progress(done: int, total: int) -> None:
            counts.append(done)
            bar(done, total)

        trace = jm.trace(
            program,
            kernel,
            grid,
            block,
            arguments or (),
            gpu=gpu,
            shared=shared,
            cluster=cluster,
            variables=dict(split_assignment(variable, "--variable") for variable in variables or ()),
            defines={name: value if equals else 1 for name, equals, value in (d.partition("=") for d in defines or ())},
            includes=includes or (),
            fast_math=fast_math,
            flags=" ".join(flags or ()),
            blocks=None if blocks is None else int(blocks) if blocks.isdecimal() else "all",
            max_steps=max_steps,
            seed=seed,
            progress=progress,
        )
    jm.convert([trace], output)
    launch = trace.launch
    if trace.sampled:
        warn(f"sampled {counts[-1]:,} of {launch.blocks:,} blocks; predictions scale up (--blocks all runs every one)")
    resources = f"{launch.registers} registers a thread, {launch.shared_bytes:,} bytes of shared memory a block"
    print(
        plain(
            f"Wrote {output}: {short_name(launch.name)} for sm_{launch.sm_version}, {counts[-1]:,} blocks, {resources}"
        )
    )
