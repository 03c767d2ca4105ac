"""The default model: the terms of some mechanisms, the time that they add up to, and who answers for that time."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.blame import blame, utilization
from jaxmodel.model.columns import by_kind
from jaxmodel.model.cycle_stack import cycle_stack, starting_blocks
from jaxmodel.model.interval import half_width, weaknesses
from jaxmodel.model.mechanisms import MECHANISMS
from jaxmodel.model.prediction import Prediction, prediction
from jaxmodel.model.smooth import greater, ratio
from jaxmodel.model.terms import Context, Delay, Fixed, Mechanism, Station, Term, context_of
from jaxmodel.model.timing.grid import kernel_cycles
from jaxmodel.model.timing.placement import Placement, place
from jaxmodel.profiles.schema import Arrays


@dataclass(frozen=True)
class Model:
    """A model made of mechanisms. `Model()` is the default one."""

    mechanisms: tuple[Mechanism, ...] = MECHANISMS

    def plus(self, *mechanisms: Mechanism) -> "Model":
        return Model((*self.mechanisms, *mechanisms))

    def terms(self, context: Context) -> list[Term]:
        terms = [term for mechanism in self.mechanisms for term in mechanism(context)]
        for term in terms:
            if not isinstance(term, Delay | Station | Fixed):
                raise InputError(f"a mechanism returns terms (Delay, Station or Fixed), not {type(term).__name__}")
            term.check()
        return by_kind(terms)

    def __call__(self, kernel: Arrays, gpu: Gpu, warm: bool) -> Prediction:
        context = context_of(kernel, gpu, warm)
        terms, placement = self.terms(context), place(context)
        cycles, shares = _cycles_and_shares(terms, context, placement)
        result = prediction(
            kernel,
            gpu,
            context.occupancy,
            context.caches.traffic,
            cycles,
            _achieved_occupancy(cycles, terms, shares, context, placement),
            cycle_stack(cycles, terms, shares, context, placement),
            utilization(cycles, terms, context),
            blame(terms, shares, context),
        )
        weak = weaknesses(context, result.time_shares, cycles)
        factor = jnp.exp(half_width(weak, gpu))
        return result._replace(cycles_low=result.cycles / factor, cycles_high=result.cycles * factor, weaknesses=weak)


def _cycles_and_shares(terms: list[Term], context: Context, placement: Placement) -> tuple[Array, Array]:
    """Stretching every term stretches the time alike, so by Euler's theorem these shares add up to it (equation 14):

    share of a term = d(cycles) / d(its stretch)   [cycles]
    """
    cycles, shares = jax.value_and_grad(kernel_cycles, argnums=1)(terms, jnp.ones(len(terms)), context, placement)
    return cycles, greater(shares, 0)


def _achieved_occupancy(
    cycles: Array, terms: list[Term], shares: Array, context: Context, placement: Placement
) -> Array:
    """The mean warps on an SM that has work, over its slots. A slot is empty while its next block starts."""
    grid = context.kernel.grid
    fixed = sum(term.cycles for term in terms if isinstance(term, Fixed))
    blocks = greater(grid.blocks / context.gpu["sms"], 1) / placement.waves
    running = 1 - ratio(starting_blocks(terms, shares), cycles - fixed)
    return blocks * running * grid.warp_balance * grid.warps / context.gpu["sm.max_warps"]
