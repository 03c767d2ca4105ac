"""Terms side by side, as arrays. An equation over a column is traced once, and not once for each term."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmodel.model.smooth import dot
from jaxmodel.model.terms import Delay, Fixed, Station, Term

Kind = TypeVar("Kind", bound=Term)


def by_kind(terms: Sequence[Term]) -> list[Term]:
    """In the order that `of_kind` needs."""
    return [term for kind in (Fixed, Delay, Station) for term in terms if isinstance(term, kind)]


def of_kind(kind: type[Kind], terms: Sequence[Term], values: Array) -> tuple[list[Kind], Array]:
    """The terms of one kind, and their part of `values`, which has an entry for each of `terms`."""
    chosen = [term for term in terms if isinstance(term, kind)]
    first = next((index for index, term in enumerate(terms) if isinstance(term, kind)), 0)
    return chosen, values[first : first + len(chosen)]


def column(values: Iterable[ArrayLike]) -> Array:
    """The values along a new first axis."""
    return jnp.array(list(values), float)


def membership(labels: Iterable[Hashable], groups: Iterable[Hashable]) -> np.ndarray:
    """[labels, groups] 1 where they are equal."""
    labels, groups = list(labels), list(groups)
    ones = np.array([[label == group for group in groups] for label in labels], np.float32)
    return ones.reshape(len(labels), len(groups))


def sums(values: Array, labels: Iterable[Hashable], groups: Iterable[Hashable]) -> Array:
    """[groups] for each group, the sum of the values that bear its label."""
    return dot(values, membership(labels, groups))


def sums_by(values: Array, labels: Iterable[Hashable]) -> dict:
    """The same, for each distinct label."""
    labels = list(labels)
    groups = list(dict.fromkeys(labels))
    return dict(zip(groups, jnp.unstack(sums(values, labels, groups)), strict=True))
