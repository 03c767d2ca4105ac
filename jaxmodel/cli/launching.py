"""The options that describe a launch, which `trace` and `tune` share."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from jaxmodel.cli.options import split_assignment

ARGUMENT_HELP = (
    "One for each parameter, in order: a number, a .npy file, zeros:float32:1048576, random:float32:1024x1024, "
    "random:int32:4096:0:256, or {A,B} for a struct."
)


@dataclass(frozen=True)
class Launching:
    grid: Annotated[str, typer.Option(metavar="X[,Y,Z]", help="Blocks in the grid.")]
    block: Annotated[str, typer.Option(metavar="X[,Y,Z]", help="Threads in a block.")]
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Plain, templated or mangled. Default: the only one.")
    ] = None
    arguments: Annotated[list[str] | None, typer.Option("--arg", metavar="VALUE", help=ARGUMENT_HELP)] = None
    variables: Annotated[
        list[str] | None,
        typer.Option("--variable", metavar="NAME=VALUE", help="Set a __constant__ or __device__ variable."),
    ] = None
    defines: Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None
    includes: Annotated[list[str] | None, typer.Option("-I", metavar="FOLDER", help="Look for headers here.")] = None
    fast_math: Annotated[bool, typer.Option("--fast-math", help="As nvcc's --use_fast_math.")] = False
    flags: Annotated[
        list[str] | None,
        typer.Option(
            "--flags", "--nvcc-flags", metavar="FLAGS", help="Any others of nvcc: '-std=c++20 -maxrregcount=64'."
        ),
    ] = None
    blocks: Annotated[
        str | None, typer.Option(metavar="N|all", help="Blocks to run. Default: all, or a sample of a large grid.")
    ] = None
    max_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Instructions after which a warp counts as looping for ever.")
    ] = 100_000_000
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of all that is random.")] = 0

    def keywords(self) -> dict[str, Any]:
        """Those of `jm.trace` and `jm.tune`."""
        blocks = self.blocks
        if blocks is not None and blocks.lower() != "all" and not blocks.isdecimal():
            raise typer.BadParameter(f"{blocks!r} is neither a number nor 'all'", param_hint="--blocks")
        macros = (define.partition("=") for define in self.defines or ())
        return {name: value for name, value in vars(self).items() if name != "arguments"} | {
            "args": self.arguments or (),
            "variables": dict(split_assignment(variable, "--variable") for variable in self.variables or ()),
            "defines": {name: value if equals else 1 for name, equals, value in macros},
            "includes": self.includes or (),
            "flags": " ".join(self.flags or ()),
            "blocks": None if blocks is None else int(blocks) if blocks.isdecimal() else "all",
        }
