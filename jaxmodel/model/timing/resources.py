"""Stations, gathered into the resources that they share."""

from collections import defaultdict
from typing import NamedTuple

from jax import Array

from jaxmodel.errors import InputError
from jaxmodel.model.constants import PIPES_NORM
from jaxmodel.model.smooth import norm, total
from jaxmodel.model.terms import EVENLY, Station


class Resource(NamedTuple):
    """What a mean block asks of one resource. All in cycles."""

    scope: str
    at_start: bool
    busy: Array
    beside_path: Array  # the part of that which the block's own path does not hold
    burst: Array  # if all the block's warps came at once
    exposed: Array  # the same
    queue: Array  # for each wait beyond L1, at half load
    by_stage: Array  # [STAGES]

    def blocks(self, load: dict[str, Array]) -> Array:
        """Those of a `Placement`'s load that cost time here. The first block's start is part of the launch."""
        return load[self.scope] - self.at_start


def resources(stations: list[Station]) -> list[Resource]:
    """Stations of one resource add up. A sub-core's pipes work side by side behind one scheduler, so together they are
    one resource, a little slower than the busiest (equation 6):

    busy = (sum over pipes of busy^p)^(1/p)   [cycles]
    """
    by_name = defaultdict(list)
    for station in stations:
        by_name[station.resource].append(station)
    gathered = [_summed(name, sharers) for name, sharers in by_name.items()]
    pipes = [resource for resource in gathered if resource.scope == "subcore"]
    rest = [resource for resource in gathered if resource.scope != "subcore"]
    if not pipes:
        return rest
    busy = norm([pipe.busy for pipe in pipes], PIPES_NORM)
    subcore = Resource(
        scope="subcore",
        at_start=False,
        busy=busy,
        beside_path=busy,
        burst=norm([pipe.burst for pipe in pipes], PIPES_NORM),
        exposed=total(pipe.exposed for pipe in pipes),
        queue=total(pipe.queue for pipe in pipes),
        by_stage=busy * EVENLY,
    )
    return [subcore, *rest]


def _summed(name: str, sharers: list[Station]) -> Resource:
    if len({(station.scope, station.at_start) for station in sharers}) > 1:
        raise InputError(f"the stations of the resource {name!r} differ in `scope` or `at_start`; give them all one")
    return Resource(
        scope=sharers[0].scope,
        at_start=sharers[0].at_start,
        busy=total(station.cycles for station in sharers),
        beside_path=total(station.cycles * (1 - station.on_path) for station in sharers),
        burst=total(station.cycles * station.burstiness for station in sharers),
        exposed=total(station.cycles * station.exposed * (1 - station.on_path) for station in sharers),
        queue=total(station.queue for station in sharers),
        by_stage=total(station.cycles * station.stages for station in sharers),
    )
