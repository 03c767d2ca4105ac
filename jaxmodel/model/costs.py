"""The unit in which mechanisms hand their delays to the timing equations."""

from typing import NamedTuple

from jax import Array


class Cost(NamedTuple):
    cycles: Array
    key: str  # the parameter that answers for it
    stack: str  # its part of the cycle stack


Costs = dict[str, Cost]
