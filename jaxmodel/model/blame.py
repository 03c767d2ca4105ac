"""Which key answers for the time, and how busy each resource is."""

from collections import defaultdict

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.prediction import SMALL_GRID, Causes
from jaxmodel.model.smooth import greater
from jaxmodel.model.terms import Context, Fixed, Station, Term


def blame(terms: list[Term], shares: list[Array], context: Context) -> Causes:
    """Each term's share of the time goes to its key. But SMs that get no block could have taken their part of all that
    happens inside an SM, so the grid answers for that part (equation 15):

    grid's share = max(1 - blocks / SMs, 0) x shares of the delays and of the stations in an SM   [cycles]
    """
    unused = greater(1 - context.kernel.grid.blocks / context.gpu["sms"], 0)
    causes: Causes = defaultdict(lambda: defaultdict(lambda: jnp.zeros(())))
    for term, share in zip(terms, shares, strict=True):
        is_chip_wide = isinstance(term, Fixed) or (isinstance(term, Station) and term.scope == "chip")
        causes[term.key][term.meaning] += share if is_chip_wide else share * (1 - unused)
        causes[SMALL_GRID]["too few blocks for the SMs"] += 0 if is_chip_wide else share * unused
    return {key: dict(meanings) for key, meanings in causes.items()}


def utilization(cycles: Array, terms: list[Term], context: Context) -> dict[str, Array]:
    """By key: the share of the time for which its stations keep their busiest resource busy, on the mean SM."""
    blocks = context.kernel.grid.blocks
    busy: dict[tuple[str, str], Array] = defaultdict(lambda: jnp.zeros(()))
    for term in terms:
        if isinstance(term, Station):
            busy[term.key, term.resource] += term.cycles * blocks / (1 if term.scope == "chip" else context.gpu["sms"])
    by_key: dict[str, Array] = {}
    for (key, _), total in busy.items():
        by_key[key] = greater(by_key.get(key, 0), total / cycles)
    return by_key
