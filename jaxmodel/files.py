"""How outputs are written: whole or not at all, and never over an input.

Readers announce each file with `will_read`, and writers theirs with `will_write`. Within one `job`, whichever of the
two comes second refuses a clash. So an input is safe however indirectly it was reached.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from jaxmodel.errors import InputError

Name = str | os.PathLike
KEPT_SUFFIX = ".npz"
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
    """Yield a scratch path of the same name. The file or folder written there becomes `path` only on success.

    A second run that wants the same output meanwhile is refused. What a killed run left is removed by the next.
    """
    import filelock  # slow to import, and most commands write nothing

    will_write(path, folder=folder)
    target, work = Path(path).expanduser().resolve(), work_folder(path)
    scratch, lock = work / "new", filelock.FileLock(work / "lock", timeout=0)
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{path}: another run is writing it; wait for that one, or name another output") from None
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        yield scratch / target.name
        _replace(target, scratch / target.name)
        for kept in work.glob(f"*{KEPT_SUFFIX}"):
            kept.unlink()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):  # while it is held, so that it cannot be the next run's
            os.unlink(lock.lock_file)
        lock.release()
        with suppress(OSError):
            work.rmdir()


def work_folder(path: Name) -> Path:
    """Where an output is written. Files there that end in KEPT_SUFFIX outlive a failed run, for the next to resume."""
    target = Path(path).expanduser().resolve()
    return target.with_name(f".{target.name}.unfinished")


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
