"""`jaxmodel clear-cache`."""

from jaxmodel.disk_cache import cache_folder, clear
from jaxmodel.text import plain, quantity


def command() -> None:
    """Delete cached profiles and compiled code. They are rebuilt when next needed."""
    print(f"Removed {quantity(clear(), 'bytes')} from {plain(str(cache_folder()))}")
