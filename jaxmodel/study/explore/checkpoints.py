"""The finished chunks of a sweep, kept beside its output until it is whole."""

import zipfile
from pathlib import Path

import jax
import numpy as np
import xxhash

from jaxmodel.disk_cache import source_version
from jaxmodel.files import KEPT_SUFFIX
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.predict import predictor
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.evaluate import Study


class Checkpoints:
    """A file for each chunk, named by all that its results depend on: a changed sweep never meets stale ones."""

    def __init__(self, folder: Path, study: Study) -> None:
        self.folder = folder
        self.restored = 0  # designs
        settings = study.warm, study.geomean, study.per_kernel, study.breakdown
        model = predictor(study.gpu, study.model, study.warm)  # a user's may have been edited
        options = source_version("**/*.py"), model.routine.identity, settings
        self._study = xxhash.xxh3_128(repr(options).encode())
        for leaf in jax.tree.leaves((study.profile, study.gpu, study.weights)):
            self._study.update(np.asarray(leaf).tobytes())

    def load(self, designs: Columns) -> Columns | None:
        try:
            with self._path(designs).open("rb") as file, np.load(file) as saved:
                outputs = dict(saved)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # absent, cut short, or failing its checksum
            return None
        self.restored += len(outputs["cost"])
        return outputs

    def save(self, designs: Columns, outputs: Columns) -> None:
        np.savez(self._path(designs), allow_pickle=False, **outputs)

    def _path(self, designs: Columns) -> Path:
        digest = self._study.copy()
        for name in sorted(designs.keys() & KEYS.keys()):
            digest.update(name.encode() + designs[name].tobytes())
        return self.folder / f"{digest.hexdigest()}{KEPT_SUFFIX}"
