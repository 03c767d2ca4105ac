"""What stops a kernel."""


class Fault(Exception):
    """An instruction cannot go on. The engine adds the source line and the thread."""

    def __init__(self, message: str, lane: int | None = None) -> None:
        super().__init__(message)
        self.lane = lane


class Unsupported(Fault):
    def __init__(self, what: str) -> None:
        super().__init__(f"the tracer does not support {what}; trace this kernel on a GPU (see docs/tracing.md)")
