"""A GPU: one float for each hardware key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from types import MappingProxyType
from typing import Any

import jax
import numpy as np

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import find_key, format_value, parse_value
from jaxmodel.notebook import html_table

DEFAULT_SOURCE = "assumed: the key's default"
SET_BY_USER = "set by the user"


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, repr=False)
class Gpu:
    """An immutable pytree with a leaf for each key. Get one from `jaxmodel.gpu`, and change it with `set`.

    The name and the other labels stay outside the pytree, so one compiled function serves every GPU. A `Gpu` that
    comes out of a JAX transformation is therefore named "custom".
    """

    _values: Mapping[str, Any]
    name: str = field(default="custom", compare=False)
    description: str = field(default="", compare=False)
    fitted_to: str = field(default="", compare=False)  # the measurements that its fitted figures come from
    _sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    # Whether `power.limit` may be above 0. It is part of the pytree's structure, so that only such GPUs pay for it.
    is_limited: bool = field(default=False, compare=False)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: self[name] for name in KEYS}

    @property
    def sources(self) -> Mapping[str, str]:
        """Where each figure comes from. A source that starts with "assumed" marks a figure that no file gave."""
        return MappingProxyType(
            {name: self._sources.get(name, "not stated" if name in self._values else DEFAULT_SOURCE) for name in KEYS}
        )

    def __getitem__(self, name: str) -> Any:
        key = KEYS.get(name) or find_key(name)
        return self._values.get(key.name, float(key.default))  # a user's key may be younger than this GPU

    def set(self, changes: Mapping[str, Any], source: str = SET_BY_USER) -> "Gpu":
        """A copy with some keys changed.

        Numbers and text (`"25MiB"`, `"x2"`) are checked. Arrays and JAX tracers pass unchecked, so that this works
        under `jit`, `vmap` and `grad`.
        """
        values = {}
        for name, value in changes.items():
            key = find_key(name)
            is_array = isinstance(value, jax.Array | np.ndarray)
            values[key.name] = value if is_array else parse_value(key, value, self[key.name])
        sources = {**self._sources, **dict.fromkeys(values, source)}
        limit = values.get("power.limit", float(self.is_limited))
        is_limited = isinstance(limit, jax.core.Tracer) or bool(np.any(limit > 0))
        return replace(self, _values={**self._values, **values}, _sources=sources, is_limited=is_limited)

    def __repr__(self) -> str:
        return f"Gpu({self.name!r}, {self.parameters})"

    def _repr_html_(self) -> str:
        shown = [format_value(KEYS[k], v) if isinstance(v, float) else str(v) for k, v in self.parameters.items()]
        return html_table({"key": list(KEYS), "value": shown, "source": list(self.sources.values())}, self.name)

    def tree_flatten(self) -> tuple[list[Any], tuple[int, bool]]:
        return list(self.parameters.values()), (len(KEYS), self.is_limited)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[int, bool]]:
        leaves = [(jax.tree_util.DictKey(name), value) for name, value in self.parameters.items()]
        return leaves, (len(KEYS), self.is_limited)

    @classmethod
    def tree_unflatten(cls, structure: tuple[int, bool], leaves: Iterable[Any]) -> "Gpu":
        count, is_limited = structure
        return cls(dict(zip(islice(KEYS, count), leaves, strict=True)), is_limited=is_limited)


def default_gpu() -> Gpu:
    """What a spec with no base starts from."""
    return Gpu({name: float(key.default) for name, key in KEYS.items()}, _sources=dict.fromkeys(KEYS, DEFAULT_SOURCE))
