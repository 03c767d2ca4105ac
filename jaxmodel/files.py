"""How outputs are written: whole or not at all, and never over an input.

Readers announce each file with `will_read`, and writers theirs with `will_write`. Within one `job`, whichever of the
two comes second refuses a clash. So an input is safe however indirectly it was reached.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from jaxmodel.errors import InputError

Name = str | os.PathLike
_Identity = tuple[int, int]  # device and inode, which see through links and letter case


@dataclass
class _Job:
    inputs: list[Name] = field(default_factory=list)
    doomed: dict[_Identity, Name] = field(default_factory=dict)  # what exists, and an output is to replace


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def job() -> Iterator[None]:
    """One command, or one call that both reads and writes. A job within another is part of it. Also a decorator."""
    token = _job.set(_job.get() or _Job())
    try:
        yield
    finally:
        _job.reset(token)


def will_read(*paths: Name) -> None:
    """Announce inputs. What does not exist is passed over."""
    if current := _job.get():
        current.inputs += paths
        _refuse_clash(current.doomed, paths)


def will_write(path: Name, *, folder: bool = False) -> None:
    """Announce an output, best before the long work. `atomic` does so too."""
    target = Path(path).expanduser()
    if (current := _job.get()) and (identity := _identity(target)):
        _refuse_clash({identity: path}, current.inputs)
        current.doomed[identity] = path
    if target.is_dir() and not folder:
        raise InputError(f"{path}: is a folder; name a file to write")
    if target.exists() and not (target.is_dir() or target.is_file()):
        raise InputError(f"{path}: is a device or a pipe; name a file to write")


def is_output(path: Name) -> bool:
    """Whether the job is to replace this file or folder."""
    current = _job.get()
    return current is not None and _identity(Path(path)) in current.doomed


def _refuse_clash(doomed: dict[_Identity, Name], inputs: Iterable[Name]) -> None:
    for name in inputs if doomed else ():
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if not (identity := _identity(path)):
            continue
        if identity in doomed:
            raise InputError(f"{doomed[identity]}: is one of the inputs; name another output")
        if holder := next(filter(doomed.__contains__, filter(None, map(_identity, path.parents))), None):
            raise InputError(f"{doomed[holder]}: holds {path.name}, which is one of the inputs; name another output")


def _identity(path: Path) -> _Identity | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


@contextmanager
def atomic(path: Name, *, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name. The file or folder written there becomes `path` only on success."""
    will_write(path, folder=folder)
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch, target.name)
        _replace(target, Path(scratch, target.name))


def _replace(target: Path, new: Path) -> None:
    if (current := _job.get()) and (identity := _identity(target)):
        current.doomed.pop(identity, None)  # the job may read what it wrote
    old = new.with_name(f"{new.name}.replaced")
    try:
        if new.is_dir() and target.is_dir():  # no system call replaces a folder that holds files
            target.rename(old)
        os.replace(new, target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(old, ignore_errors=True)
