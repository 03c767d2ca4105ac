"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad input. The message is one line: the file and line, the cause, then the remedy."""
