"""Measured times, read as users have them: Nsight Compute, nvprof, an Accel-Sim log, or a plain table."""

import io
import os
from collections.abc import Iterable

from jaxmodel.errors import InputError
from jaxmodel.study.calibrate.measurements.accelsim_log import is_log, read_log
from jaxmodel.study.calibrate.measurements.cells import to_measurements
from jaxmodel.study.calibrate.measurements.record import COUNTERS, Measurement
from jaxmodel.study.calibrate.measurements.rows import find_header, read_rows
from jaxmodel.study.tables.records import open_text

__all__ = ["COUNTERS", "Measured", "Measurement", "read_measurements"]

Source = str | os.PathLike[str] | Measurement
Measured = Source | Iterable[Source]

LARGEST_FILE = 2**30


def read_measurements(measured: Measured) -> list[Measurement]:
    """The launches in some files, in order. The format is told from the content."""
    sources = [measured] if isinstance(measured, str | os.PathLike | Measurement) else measured
    return [row for source in sources for row in ([source] if isinstance(source, Measurement) else _read(source))]


def _read(path: str | os.PathLike[str]) -> list[Measurement]:
    file = os.fspath(path)
    with open_text(file) as stream:
        if os.fstat(stream.fileno()).st_size > LARGEST_FILE:
            raise InputError("larger than 1 GiB; export fewer metrics or launches")
        text = stream.read(LARGEST_FILE)
        if is_log(text):
            return read_log(text, file)
        lines = io.StringIO(text).readlines()
        header = find_header(lines)
        measurements = to_measurements(list(read_rows(lines, header)), header.separator, file)
        if not any(measurement.is_measured for measurement in measurements):
            raise InputError("the table has no row with cycles or a time, or with watts")
        return measurements
