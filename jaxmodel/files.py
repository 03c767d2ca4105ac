"""Where derived data lives, and how outputs are written."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("JAXMODEL_CACHE") or platformdirs.user_cache_dir("jaxmodel"))


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path of the same name. The file or folder written there becomes `path` only on success."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        os.replace(scratch / path.name, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
