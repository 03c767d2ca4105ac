"""The finished variants of a run, kept beside its output until that is whole."""

import json
import zipfile
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from jaxmodel.disk_cache import key_of, source_version
from jaxmodel.files import KEPT_SUFFIX
from jaxmodel.study.tune.trial import Outcome
from jaxmodel.tracer.preparing import Call
from jaxmodel.traces.schema import Launch


class Checkpoints:
    """A file for each variant, named by all that its outcome depends on: a changed run never meets stale ones."""

    def __init__(self, folder: Path, *shared: Any) -> None:
        self.folder, self._digests = folder, dict[int, str]()
        self._shared = key_of(source_version("**/*.py"), self._described(shared))

    def load(self, call: Call) -> Outcome | None:
        try:
            with self._path(call).open("rb") as file, np.load(file) as saved:
                (cannot_launch, wrong, launch, spills), profile = json.loads(str(saved["facts"])), saved["profile"]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # absent, cut short, or failing its checksum
            return None
        fields: list[Any] = [tuple(field) if isinstance(field, list) else field for field in launch or ()]
        return Outcome(cannot_launch, wrong, Launch(*fields) if launch else None, spills, profile.tobytes())

    def save(self, call: Call, outcome: Outcome) -> None:
        facts = json.dumps([*outcome[:2], outcome.launch and astuple(outcome.launch), outcome.spill_bytes])
        np.savez(self._path(call), facts=np.array(facts), profile=np.frombuffer(outcome.profile, np.uint8))

    def _path(self, call: Call) -> Path:
        return self.folder / f"{key_of(self._shared, self._described(call._replace(program=None)))}{KEPT_SUFFIX}"

    def _described(self, value: Any) -> Any:
        """Plain values whose `repr` is the same in every run. Each array is hashed once."""
        if isinstance(value, np.ndarray):
            if id(value) not in self._digests:
                self._digests[id(value)] = xxhash.xxh3_128_hexdigest(value.ravel("K").view(np.uint8).data)
            return value.dtype.str, value.shape, value.strides, self._digests[id(value)]
        if isinstance(value, tuple | list):
            return [self._described(field) for field in value]
        if hasattr(value, "__code__"):  # the grid of a Triton function
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            named = [value.__globals__.get(name) for name in value.__code__.co_names]
            return value.__code__.co_code, value.__code__.co_consts, repr(cells), repr(named)
        if hasattr(value, "__dataclass_fields__"):
            return self._described(vars(value))
        return self._described(list(value.items())) if hasattr(value, "items") else value
