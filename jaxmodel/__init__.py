"""Predict how long a CUDA kernel takes on a GPU, and why. The public names are listed in `__init__.pyi`."""

import lazy_loader

__version__ = "0.1.0"

# Lazy, so that `--help` and the profiling workers never pay for importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
