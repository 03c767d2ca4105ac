from .conversion import convert as convert
from .discover import open_traces as open_traces
from .lanes import address_batches as address_batches
from .places import example_names as example_names
