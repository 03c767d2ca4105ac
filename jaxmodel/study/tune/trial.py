"""One variant, from its source to its profile. This is all that a worker imports, so it does without JAX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.profiles.lattice.strides import Lattice, coordinates, fewest_blocks, is_interior, lattice_of
from jaxmodel.profiles.packed import pack
from jaxmodel.profiles.pipeline.chunk_pass import one_pass
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.study.tune.answers import Answer, Arrays
from jaxmodel.tracer import grid
from jaxmodel.tracer.devices import Device
from jaxmodel.tracer.engine import Execution
from jaxmodel.tracer.passes import Passes
from jaxmodel.tracer.preparing import Call, Ready, compiled, prepare, renew
from jaxmodel.tracer.sampling import few_blocks
from jaxmodel.traces.schema import Launch, Trace

_WRITTEN_SHARE = 0.98  # of what some blocks should change, by the reference's count; less, and the whole grid runs
_LEAST_GAIN = 3  # a sample is at most this part of its grid


@dataclass(frozen=True)
class Setting:
    """What all the variants share."""

    device: Device
    arguments: Sequence[Any]  # whose arrays hold the results
    blocks: int | Literal["all"] | None
    max_steps: int
    tolerance: float | None
    answers: dict[int, Answer] | None = None  # to check against


class Outcome(NamedTuple):
    cannot_launch: str = ""
    wrong_result: str = ""
    launch: Launch | None = None
    spill_bytes: int = 0
    profile: bytes = b""  # packed


def reference(call: Call, setting: Setting) -> dict[int, Answer]:
    """What the whole grid computes."""
    trial = Trial(call, setting)
    trial.run_whole()
    return trial.arrays.answers()


def outcome_of(call: Call, setting: Setting) -> Outcome:
    try:
        trial = Trial(call, setting)
        trace, lattice, wrong = trial.traced()
    except InputError as error:
        return Outcome(cannot_launch=str(error))
    profile = packed_profile(trace, lattice, setting.device)
    return Outcome("", wrong, trace.launch, trial.ready.image.kernel.stack_bytes, profile)


def packed_profile(trace: Trace, lattice: Lattice | None, device: Device) -> bytes:
    """For this one GPU, which spares the other anchors. Of long blocks that are all alike, one is enough."""
    launch = trace.launch
    resident = max(device.resident(launch.threads, launch.registers, launch.shared_bytes), 1)
    fidelity = Fidelity(sms=min(device.sms, launch.blocks), resident=resident)
    if lattice is None:
        return pack(build(trace, fidelity))
    chunks = list(trace.chunks())
    counts = np.array([len(chunk.warps["block"].unique()) for chunk in chunks])
    work = np.array([chunk.steps.num_rows for chunk in chunks]) / counts
    own = int(np.searchsorted(np.cumsum(counts), lattice.template, "right"))
    if work.min() == work.max() and chunks[own].steps.num_rows >= few_blocks.RECORDED / 2:
        chunks, lattice = [chunks[own]], lattice._replace(template=lattice.template - int(counts[:own].sum()))
    return pack(one_pass(trace, fidelity, chunks, lattice))


class Trial:
    def __init__(self, call: Call, setting: Setting) -> None:
        self.setting, self.call = setting, compiled(call, setting.device)
        self.ready: Ready = prepare(self.call, setting.device)
        self.launch, self.arrays = self.ready.image.launch, Arrays(setting.arguments, self.ready.image.memory)
        self._settings: dict[str, Any] = self.ready.settings | {
            "max_steps": setting.max_steps,
            "output": lambda text: None,
        }

    def traced(self) -> tuple[Trace, Lattice | None, str]:
        """Its trace, the lattice if that is of a few blocks, and how its results differ from the answers."""
        ready, blocks, checks = self.ready, self.setting.blocks, self.setting.answers is not None
        if blocks is None and few_blocks.may_stand(ready.program, self.launch) and (found := self._from_a_few_blocks()):
            return found
        count = self.launch.blocks if blocks == "all" else blocks
        renew(ready, self.call)
        trace = grid.record(ready.program, ready.image, ready.source, count=count, results=checks, **self._settings)
        return trace, None, self._difference(whole=True)

    def run_whole(self) -> None:
        renew(self.ready, self.call)
        grid.execute(self.ready.program, self.ready.image, **self._settings)

    def _from_a_few_blocks(self) -> tuple[Trace, Lattice, str] | None:
        """None for a grid that is small, uneven, or not a lattice. Whatever casts doubt on the results of the blocks
        that ran, such as a sum that others add to, is settled by running all."""
        launch, ready, answers = self.launch, self.ready, self.setting.answers
        passes = Passes(ready.program, ready.image, ready.source, self._settings)
        probes, share_written = self._probed(passes.execution)
        sample = few_blocks.representatives(probes, launch)
        is_small = probes.work.mean() * launch.blocks <= 2 * few_blocks.RECORDED
        if is_small or sample is None or _LEAST_GAIN * len(sample) > launch.blocks:
            return None
        corners = few_blocks.probe(passes.execution, np.setdiff1d([0, launch.blocks - 1], probes.blocks))
        if few_blocks.EVENNESS * corners.work.max(initial=0) > np.median(probes.work):
            return None
        in_doubt = answers is not None and (share_written < _WRITTEN_SHARE or bool(self._difference(whole=False)))
        renew(ready, self.call)
        trace = grid.bounded(passes.trace(sample), ready.image)
        trace = replace(trace, chunks=list(trace.chunks()).__iter__)  # unpacked once, and read twice
        if not (lattice := lattice_of(trace)):
            return None
        if in_doubt:
            self.run_whole()
        return trace, lattice, self._difference(whole=True) if in_doubt else ""

    def _probed(self, execution: Execution) -> tuple[few_blocks.Probes, float]:
        """Blocks from all over the grid, and what the inner ones wrote over their part of the reference's results."""
        launch, blocks = self.launch, few_blocks.spread(self.launch)
        inside = is_interior(coordinates(blocks, launch), launch)
        needed = np.flatnonzero(inside)[: fewest_blocks(launch)] if inside.any() else np.zeros(1, int)
        first = few_blocks.probe(execution, blocks[needed])
        others = np.setdiff1d(np.arange(len(blocks)), needed)[: int(few_blocks.PROBED / max(first.work.mean(), 1))]
        inner = few_blocks.probe(execution, blocks[others[inside[others]]])
        share = self.arrays.share_written(self.setting.answers or {}) * launch.blocks / (len(needed) + len(inner.work))
        outer = few_blocks.probe(execution, blocks[others[~inside[others]]])
        order = np.argsort(np.concatenate([needed, others[inside[others]], others[~inside[others]]]))
        return few_blocks.Probes(
            *(np.concatenate(parts)[order] for parts in zip(first, inner, outer, strict=True))
        ), share

    def _difference(self, whole: bool) -> str:
        answers = self.setting.answers
        return "" if answers is None else self.arrays.difference(answers, self.setting.tolerance, whole)
