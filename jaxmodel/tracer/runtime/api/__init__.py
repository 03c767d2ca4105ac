"""The runtime's calls, a file for each family. To add one, write a function under `@call`."""

from jaxmodel.tracer.runtime.api import (
    allocation,
    arrays,
    copies,
    devices,
    driver,
    functions,
    graphs,
    launches,
    streams,
)
from jaxmodel.tracer.runtime.calls import CALLS

__all__ = ["CALLS", "allocation", "arrays", "copies", "devices", "driver", "functions", "graphs", "launches", "streams"]
