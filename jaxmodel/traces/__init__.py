"""Every input format, read into one form: see `schema.py`."""

from .discover import open_traces
from .lanes import address_batches

__all__ = ["address_batches", "open_traces"]
