"""`jaxmodel trace`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.launching import Launching
from jaxmodel.cli.output import progress_bar, warn
from jaxmodel.text import plain


def command(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A CUDA C++ file, PTX, a cubin or a fatbin.")],
    launching: Launching,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write.")],
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="Whose machine code to make and run. Default: h100.")
    ] = None,
    shared: Annotated[int, typer.Option(min=0, metavar="BYTES", help="Dynamic shared memory a block.")] = 0,
    cluster: Annotated[
        str | None, typer.Option(metavar="X[,Y,Z]", help="Blocks in a cluster, if the kernel does not fix them.")
    ] = None,
) -> None:
    """Compile a kernel, run it on the CPU, and store its trace. Needs no GPU."""
    from jaxmodel.names import short_name
    from jaxmodel.traces.conversion import will_convert_to

    options = launching.keywords()
    will_convert_to(output)
    counts = [0]

    with progress_bar("Running blocks") as bar:

        def progress(done: int, total: int) -> None:
            counts.append(done)
            bar(done, total)

        trace = jm.trace(program, gpu=gpu, shared=shared, cluster=cluster, progress=progress, **options)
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
