"""From a trace to a profile: small arrays of fixed shape that hold no hardware parameter. See `schema.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
