"""A card that would draw more than `power.limit` lowers its clock, and with it the voltage."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.energy import activity, watts
from jaxmodel.model.prediction import Prediction
from jaxmodel.model.smooth import clamp
from jaxmodel.profiles.schema import Arrays

DEEPEST_THROTTLE = 8  # an A100 runs from 1,410 MHz down to 210
PASSES = 4  # through the timing equations
NEWTON_STEPS = 4  # on the energy equations, after each pass
_LEAST_MOVE = 1e-3  # of the logarithm of the clock, from which two passes give a slope


def within_power_limit(model: Callable[[Arrays, Gpu], Prediction], kernel: Arrays, gpu: Gpu) -> Prediction:
    """The prediction at the highest clock f, up to the GPU's own, at which watts(f) <= power.limit.

    Each pass times the kernel at one clock f0. Near it the events stay the same, and

    seconds(f) = seconds(f0) x (f0 / f)^e

    where e is 1 at first, and then what the last two passes show. Newton's method finds the next clock from that.
    Slopes flow through all the passes, so they include the change of the clock.
    """
    limit = jnp.where(gpu["power.limit"] > 0, gpu["power.limit"], 1e30)

    def at(slowing: Array) -> Gpu:
        """`slowing` is log(own clock / f)."""
        return gpu.set({"clock": gpu["clock"] * jnp.exp(-slowing)})

    @jax.jit  # so that it is traced once
    def one_pass(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Prediction]:
        slowing, earlier_slowing, earlier_seconds, exponent = state
        result = model(kernel, at(slowing))
        cycles = jnp.where(result.refusal > 0, 1, result.cycles)
        stack = {part: jnp.where(result.refusal > 0, 0, spent) for part, spent in result.cycle_stack.items()}
        events, seconds = activity(kernel, result.traffic, stack, cycles), cycles / result.clock
        move = slowing - earlier_slowing
        secant = jnp.log(seconds / earlier_seconds) / jnp.where(abs(move) > _LEAST_MOVE, move, 1)
        exponent = jax.lax.stop_gradient(jnp.where(abs(move) > _LEAST_MOVE, jnp.clip(secant, 0, 1), exponent))

        def excess(tried: Array) -> Array:
            return jnp.log(watts(events, seconds * jnp.exp(exponent * (tried - slowing)), at(tried)) / limit)

        @jax.jit
        def newton_step(tried: Array) -> Array:
            value, slope = jax.jvp(excess, (tried,), (jnp.ones_like(tried),))
            fall = jax.lax.stop_gradient(jnp.maximum(-slope, 1e-3))
            return clamp(tried + value / fall, 0, jnp.log(DEEPEST_THROTTLE))

        following = slowing
        for _ in range(NEWTON_STEPS):
            following = newton_step(following)
        return (following, slowing, seconds, exponent), result

    zero, one = jnp.zeros(()), jnp.ones(())
    state: tuple[Array, ...] = zero, zero, one, one
    for _ in range(PASSES):
        state, result = one_pass(state)
    return result
