"""Stations, gathered into the resources that they share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.errors import InputError
from jaxmodel.model.columns import column, membership
from jaxmodel.model.constants import PIPES_NORM
from jaxmodel.model.smooth import Number, dot, norm, total
from jaxmodel.model.terms import EVENLY, SCOPES, Station
from jaxmodel.profiles.schema import STAGES

SUBCORE = ("subcore", False, "")  # the scope, `at_start` and name of the one resource that a sub-core is


class Resources(NamedTuple):
    """What a mean block asks of each resource, in cycles. The sub-core comes first."""

    scopes: tuple[str, ...]
    at_start: np.ndarray
    busy: Array
    beside_path: Array  # the part of that which the block's own path does not hold
    burst: Array  # if all the block's warps came at once
    exposed: Array  # the same
    queue: Array  # for each wait beyond L1, at half load
    by_stage: Array  # [STAGES, resources]

    def each(self, by_scope: dict[str, Number] | dict[str, Array]) -> Array:
        """For each resource, the value of its scope."""
        return total(by_scope[scope] * (np.array(self.scopes) == scope) for scope in SCOPES)

    def blocks(self, load: dict[str, Array]) -> Array:
        """Those of a `Placement`'s load that cost time at each. The first block's start is part of the launch."""
        return self.each(load) - self.at_start


def resources(stations: list[Station], stretch: Array) -> Resources:
    """Stations of one resource add up. A sub-core's pipes work side by side behind one scheduler, so together they are
    one resource, a little slower than the busiest (equation 6):

    busy = (sum over pipes of busy^p)^(1/p)   [cycles]

    Each station's cycles and queue are first multiplied by its `stretch`.
    """
    for name in {station.resource for station in stations}:
        if len({(s.scope, s.at_start) for s in stations if s.resource == name}) > 1:
            raise InputError(f"the stations of the resource {name!r} differ in `scope` or `at_start`; give all one")
    places = [SUBCORE if s.scope == "subcore" else (s.scope, s.at_start, s.resource) for s in stations]
    pipes = [s.resource if s.scope == "subcore" else None for s in stations]
    distinct = list(dict.fromkeys([SUBCORE, *places]))

    def field(name: str) -> Array:
        return column(getattr(station, name) for station in stations)

    cycles, burstiness, of_resource = field("cycles") * stretch, field("burstiness"), membership(places, distinct)
    of_pipe, is_subcore = membership(pipes, sorted(set(filter(None, pipes)))), np.arange(len(distinct)) == 0
    subcore_busy = norm(dot(cycles, of_pipe), PIPES_NORM)
    subcore_burst = norm(dot(cycles * burstiness, of_pipe), PIPES_NORM)
    beside_path = cycles * (1 - field("on_path"))
    in_stage = field("stages").reshape(-1, STAGES, 1) * of_resource[:, None]  # [stations, STAGES, resources]
    by_stage = dot(cycles, in_stage.reshape(len(stations), STAGES * len(distinct))).reshape(STAGES, -1)
    return Resources(
        scopes=tuple(scope for scope, _, _ in distinct),
        at_start=np.array([at_start for _, at_start, _ in distinct]),
        busy=jnp.where(is_subcore, subcore_busy, dot(cycles, of_resource)),
        beside_path=jnp.where(is_subcore, subcore_busy, dot(beside_path, of_resource)),
        burst=jnp.where(is_subcore, subcore_burst, dot(cycles * burstiness, of_resource)),
        exposed=dot(beside_path * field("exposed"), of_resource),
        queue=dot(field("queue") * stretch, of_resource),
        by_stage=jnp.where(is_subcore, subcore_busy * EVENLY[:, None], by_stage),
    )
