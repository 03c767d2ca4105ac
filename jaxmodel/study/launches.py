"""How results name their launches, and tell kernels apart."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxmodel.names import folder_name, short_name

if TYPE_CHECKING:
    from jaxmodel.profiles.profile import Kernel

Record = dict[str, Any]  # plain values by name, as in JSON


def identity(kernel: "Kernel") -> Record:
    """The fields that start a launch's record."""
    name = kernel.launch.name
    return {"source": kernel.source, "id": kernel.launch.id, "name": name, "short_name": short_name(name)}


def launch_labels(kernels: Sequence["Kernel"]) -> list[str]:
    """Short names. Where two folders hold a launch of the same name and id, the folder comes first."""
    names = [(short_name(kernel.launch.name), kernel.launch.id) for kernel in kernels]
    counts = Counter(names)
    return [
        f"{folder_name(kernel.source)}: {name}" if counts[name, id] > 1 else name
        for (name, id), kernel in zip(names, kernels, strict=True)
    ]


class Builds(NamedTuple):
    """Launches by their kernel. The same name in another folder, or with other machine code, is another build."""

    of_launch: np.ndarray  # [launches] numbered in the order in which they first come
    labels: list[str]  # the short name and, where that is shared, the folder or else a number

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_launch, values, len(self.labels))


def builds_of(kernels: Sequence["Kernel"]) -> Builds:
    keys = [(kernel.launch.name, os.path.dirname(kernel.source), kernel.build) for kernel in kernels]
    examples = dict(zip(keys, kernels, strict=True))
    namesakes = defaultdict(list)
    for key, kernel in examples.items():
        namesakes[short_name(kernel.launch.name)].append(key)
    labels: dict[tuple, str] = {}
    for name, own in namesakes.items():
        folders = [folder_name(examples[key].source) for key in own]
        marks = folders if len({*folders}) == len(own) else [f"#{number + 1}" for number in range(len(own))]
        labels |= {key: f"{name} ({mark})" if own[1:] else name for key, mark in zip(own, marks, strict=True)}
    numbers = {key: number for number, key in enumerate(examples)}
    return Builds(np.array([numbers[key] for key in keys], int), [labels[key] for key in examples])


def ranked(values: ArrayLike) -> np.ndarray:
    """Indices, from the largest value down. Equal ones keep their order."""
    return np.argsort(-np.asarray(values), kind="stable")


def largest(values: ArrayLike, count: int) -> list[int]:
    """The indices of the `count` largest values, or with 0 of all, in their own order."""
    return sorted(ranked(values)[: count or None].tolist())
