"""What stops a kernel."""

import numpy as np


class Fault(Exception):
    """An instruction cannot go on. The interpreter adds the source line, and the thread from `lanes`."""

    def __init__(self, message: str, lanes: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.lanes = lanes  # [warps, 32] booleans: those at fault


class Unsupported(Fault):
    def __init__(self, what: str) -> None:
        super().__init__(f"the tracer does not support {what}; trace this kernel on a GPU (see docs/tracing.md)")
