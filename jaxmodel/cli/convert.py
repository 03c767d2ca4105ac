"""`jaxmodel convert`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.options import TraceFiles
from jaxmodel.cli.output import progress_bar
from jaxmodel.text import plain, quantity


def command(
    traces: TraceFiles,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write.")],
) -> None:
    """Store traces as Parquet tables, which are small and quick to read."""
    with progress_bar("Converting") as progress:
        folder = jm.convert(traces.paths, output, progress=progress, **traces.reading)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"Wrote {plain(str(output))} ({quantity(size, 'bytes')})")
