"""The cache on disk: profiles, compiled models and whatever else can be made again.

An entry that is missing, damaged or cannot be written only costs time. The folder may hold other people's files too,
so nothing is ever removed that does not bear an entry's name.
"""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs
import xxhash

_SUFFIX = ".jaxmodel-cache"
_ENTRY = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{16})?" + re.escape(_SUFFIX))  # the longer name while it is written
_CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    return _folder(os.environ.get("JAXMODEL_CACHE"))


@cache  # since each of many thousand entries asks
def _folder(chosen: str | None) -> Path:
    return Path(chosen or platformdirs.user_cache_dir("jaxmodel")).expanduser()


def key_of(*parts: object) -> str:
    """A key for all that decides an entry. Each part is bytes, or has a `repr` that is the same in every run."""
    digests = (xxhash.xxh3_128_digest(part if isinstance(part, bytes) else ascii(part).encode()) for part in parts)
    return xxhash.xxh3_128_hexdigest(b"".join(digests))


@cache
def source_version(*patterns: str) -> str:
    """A hash of the package's files that match, such as "model/**/*.py". In a key, it lets no entry outlive them."""
    package = Path(__file__).parent
    return key_of(*(source.read_bytes() for pattern in patterns for source in sorted(package.glob(pattern))))


@dataclass(frozen=True)
class Shelf:
    """The entries of one kind, in a folder of that name."""

    name: str
    most_bytes: int
    programs: bool = False  # whether entries are run, so that only those that nobody else could write may be loaded

    def load(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                if self.programs and not _is_private(os.fstat(file.fileno())):
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(path)
        return content

    def save(self, key: str, content: bytes) -> None:
        """Call `trim` after the last of a batch."""
        scratch = Path(self._path(f"{key}-{secrets.token_hex(8)}"))
        mode = 0o600 if self.programs else 0o666
        with suppress(OSError):
            scratch.parent.mkdir(parents=True, exist_ok=True)
            try:
                with open(scratch, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                    file.writelines([_checksum(key, content), content])
                os.replace(scratch, self._path(key))
            finally:
                scratch.unlink(missing_ok=True)

    def trim(self) -> None:
        """Keep `most_bytes`. The entries used longest ago go first."""
        total = 0
        for path, status in sorted(_entries(cache_folder() / self.name), key=lambda entry: -entry[1].st_mtime):
            total += status.st_size
            if total > self.most_bytes:
                with suppress(OSError):
                    path.unlink()

    def _path(self, key: str) -> str:
        return os.path.join(cache_folder(), self.name, key + _SUFFIX)


def clear() -> int:
    """Remove the entries of every shelf, and return their bytes."""
    removed = 0
    for shelf in {entry.parent for entry in cache_folder().glob(f"*/*{_SUFFIX}")}:
        for path, status in list(_entries(shelf)):
            path.unlink(missing_ok=True)
            removed += status.st_size
        with suppress(OSError):  # it holds something else too
            shelf.rmdir()
    return removed


def _entries(shelf: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with suppress(OSError), os.scandir(shelf) as listing:
        for entry in listing:
            if _ENTRY.fullmatch(entry.name):
                with suppress(FileNotFoundError):  # another run has just trimmed it
                    yield Path(entry), entry.stat(follow_symlinks=False)


def _checksum(key: str, content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(key.encode() + content)


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
