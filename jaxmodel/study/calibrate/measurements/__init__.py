"""Measured times, read as users have them: Nsight Compute, nvprof, an Accel-Sim log, or a plain table."""

import io
import json
import os
from collections.abc import Iterable

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.study.calibrate.measurements.accelsim_log import is_log, read_log
from jaxmodel.study.calibrate.measurements.cells import to_measurements
from jaxmodel.study.calibrate.measurements.record import COUNTERS, Measurement, card_of
from jaxmodel.study.calibrate.measurements.tables import find_header, read_rows

__all__ = ["COUNTERS", "Measured", "Measurement", "card_of", "read_measurements"]

Source = str | os.PathLike[str] | Measurement
Measured = Source | Iterable[Source]

LARGEST_FILE = 2**30
_BINARY = {
    b"PK\x03\x04": "a workbook or an archive; save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"NVR\x00": "an Nsight Compute report; export it with `ncu --import FILE --csv --page raw`",
    b"\x1f\x8b": "compressed; unpack it first",
}


def read_measurements(measured: Measured) -> list[Measurement]:
    """The launches in some files, in order. The format is told from the content."""
    sources = [measured] if isinstance(measured, str | os.PathLike | Measurement) else measured
    return [row for source in sources for row in ([source] if isinstance(source, Measurement) else _read(source))]


def _read(path: str | os.PathLike[str]) -> list[Measurement]:
    file = os.fspath(path)
    try:
        will_read(file)
        with open(file, "rb") as stream:
            too_large = os.fstat(stream.fileno()).st_size > LARGEST_FILE
            data = b"" if too_large else stream.read(LARGEST_FILE)
        if too_large:
            raise InputError("larger than 1 GiB; export fewer metrics or launches")
        return _parse(data, file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{file}{', ' if str(error).startswith('line ') else ': '}{error}") from None


def _parse(data: bytes, file: str) -> list[Measurement]:
    for magic, what in _BINARY.items():
        if data.startswith(magic):
            raise InputError(f"this is {what}")
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
    if is_log(text):
        return read_log(text, file)
    lines = io.StringIO(text).readlines()
    start, separator = find_header(lines)
    measurements = to_measurements(list(read_rows(lines, start, separator)), separator, file)
    if not any(measurement.has_time for measurement in measurements):
        raise InputError("the table has no row with cycles or a time")
    return measurements
