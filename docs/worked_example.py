"""Rewrites the worked example in docs/model.md. Run it after changing the model or the H200's spec."""

import re
from operator import itemgetter
from pathlib import Path

import jax

import jaxmodel as jm
from jaxmodel.model.columns import of_kind
from jaxmodel.model.terms import context_of
from jaxmodel.model.timing import block, grid
from jaxmodel.model.timing.placement import place
from jaxmodel.model.timing.resources import resources
from jaxmodel.profiles.schema import Arrays

PAGE = Path(__file__).with_name("model.md")
HEADER = "| equation | quantity | value |\n|---|---|---|\n"


def steps(kernel: Arrays, gpu: jm.Gpu) -> list[dict[str, jax.Array]]:
    """Each step is one figure, under its equation and its name."""
    context = context_of(kernel, gpu, False)
    terms, placement, paths, caches = jm.Model().terms(context), place(context), kernel.paths, context.caches
    stations = [term for term in terms if isinstance(term, jm.Station)]
    ones = jax.numpy.ones(len(terms))
    price, shared = block.prices(*of_kind(jm.Delay, terms, ones)), resources(*of_kind(jm.Station, terms, ones))
    path = block.critical_path(paths.mean, paths.waits[0], caches.l1_miss_waits, price)
    head = grid.head_cycles(path, price, context)
    figures = {
        " | blocks, `N`": kernel.grid.blocks,
        " | warps a block, `w`": kernel.grid.warps,
        "1 | resident blocks, `n`": context.occupancy.resident,
        "3 | blocks on the busiest SM, `B`": placement.blocks_an_sm,
        "3 | waves, `W`": placement.waves,
        "4 | sectors from DRAM": caches.traffic.dram_read_sectors,
        "5 | a miss": price.l1_miss,
        "6 | the busiest sub-core's work, `b`": placement.load["subcore"] * shared.busy[0],
        **{
            f"6 | that of the resource `{name}`": sum(
                placement.load[s.scope] * s.cycles for s in stations if s.resource == name
            )
            for name in ("chip's block starts", "send port", "L2 writing", "DRAM")
        },
        "7 | misses on the path": path.misses,
        "7 | the path": path.cycles,
        "8 | a block alone": block.time_alone(path, 1.0, price, shared, placement, context),
        "10 | head": head,
        "9, 10 | flowing": grid.flowing_cycles(path, head, price, shared, placement, context),
        "11 | in step": grid.in_step_cycles(path, head, price, shared, placement, context),
        "13 | `launch.lockstep`": gpu["launch.lockstep"],
        "13 | fixed": sum(term.cycles for term in terms if isinstance(term, jm.Fixed)),
        "13 | **cycles**": grid.kernel_cycles(terms, ones, context, placement),
    }
    return [{label: value} for label, value in figures.items()]


def current_page() -> str:
    kernel = jax.tree.map(itemgetter(0), jm.profile("example:saxpy").arrays)
    figures = [item for step in jax.jit(steps)(kernel, jm.gpu("h200")) for item in step.items()]
    rows = "".join(f"| {label} | {float(value):{',.0f' if value >= 10 else '.2g'}} |\n" for label, value in figures)
    return re.sub(rf"(?<={re.escape(HEADER)})(\|.*\n)*", lambda _: rows, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
