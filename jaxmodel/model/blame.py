"""Which key answers for the time, and how busy each resource is."""

from collections import defaultdict

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.model.columns import column, sums_by
from jaxmodel.model.prediction import SMALL_GRID, Causes
from jaxmodel.model.smooth import greater
from jaxmodel.model.terms import Context, Fixed, Station, Term


def blame(terms: list[Term], shares: Array, context: Context) -> Causes:
    """Each term's share of the time goes to its key. But SMs that get no block could have taken their part of all that
    happens inside an SM, so the grid answers for that part (equation 15):

    grid's share = max(1 - blocks / SMs, 0) x shares of the delays and of the stations in an SM   [cycles]
    """
    unused = greater(1 - context.kernel.grid.blocks / context.gpu["sms"], 0)
    is_chip_wide = [isinstance(term, Fixed) or (isinstance(term, Station) and term.scope == "chip") for term in terms]
    of_grid = shares * unused * ~np.array(is_chip_wide)
    causes: Causes = defaultdict(dict, {SMALL_GRID: {"too few blocks for the SMs": of_grid.sum()}})
    for (key, meaning), share in sums_by(shares - of_grid, ((term.key, term.meaning) for term in terms)).items():
        causes[key][meaning] = share
    return dict(causes)


def utilization(cycles: Array, terms: list[Term], context: Context) -> dict[str, Array]:
    """By key: the share of the time for which its stations keep their busiest resource busy, on the mean SM."""
    stations = [term for term in terms if isinstance(term, Station)]
    copies = jnp.where(np.array([station.scope == "chip" for station in stations]), 1, context.gpu["sms"])
    busy = column(station.cycles for station in stations) * (context.kernel.grid.blocks / cycles) / copies
    by_key: dict[str, Array] = {}
    for (key, _), share in sums_by(busy, ((station.key, station.resource) for station in stations)).items():
        by_key[key] = greater(by_key[key], share) if key in by_key else share
    return by_key
