"""Reads the traces and the GPU that the options name, or chooses a GPU for the traces."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import jaxmodel as jm
from jaxmodel.cli.options import Hardware, Traces
from jaxmodel.cli.output import closing_notes, warn

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.profiles import Profile
    from jaxmodel.study.calibrate.measurements import Measurement


def default_gpu(profile: "Profile", measured: "list[Measurement] | None") -> tuple[str, str]:
    """A shipped name, and why it was chosen."""
    from jaxmodel.hardware.specs import name_of_card, shipped_gpu

    made_for = {kernel.launch.gpu for kernel in profile.kernels}
    traced = made_for.pop() if len(made_for) == 1 and made_for <= {*jm.gpu_names()} else None
    if measured:
        from jaxmodel.study.calibrate.cards import card_of

        card = card_of(measured)
        if name := name_of_card(card.name):
            return name, f"since the card that was measured is {card.name}"
        if card.capability and not (traced and shipped_gpu(traced)["capability"] == card.capability):
            return jm.nearest_gpu(card.capability).name, f"a guess: the measured card has capability {card.capability}"
    if traced:
        return traced, "for which the trace was made"
    if version := max(kernel.launch.sm_version for kernel in profile.kernels):
        return jm.nearest_gpu(version).name, "the shipped GPU nearest to the trace's"
    return "titanv", "PPT-GPU's own GPU, since the trace names none"


def load(
    traces: Traces,
    hardware: Hardware,
    executor: "Executor | None" = None,
    measured: "list[Measurement] | None" = None,
    warm: bool | None = None,
    rehearse: "Callable[[Profile, Gpu], object] | None" = None,
) -> "tuple[Profile, Gpu]":
    """Both inputs. A mistake in --gpu or --set is reported as the long work of reading traces begins.

    During that work, `rehearse` is called on a blank profile, to compile what the command will need.
    """
    if hardware.gpu is None and measured and all(row.configured for row in measured):
        hardware = replace(hardware, gpu=measured[0].file)
        warn(f"using the configuration that {measured[0].file} echoes; choose another with --gpu")
    chosen = cache(hardware.load)

    def meanwhile() -> None:
        from jaxmodel.profiles.profile import Profile
        from jaxmodel.profiles.schema import zeros

        gpu = chosen()
        if rehearse:
            rehearse(Profile(zeros(1), ()), gpu)

    if warm is None:
        warm = any(row.warm for row in measured or ())
    try:
        profile, gpu = traces.profile(executor, warm, meanwhile), chosen()
    except jm.InputError:
        chosen()  # its fault comes first
        raise
    from jaxmodel.hardware.configs.accelsim import DESCRIPTION as SIMULATOR
    from jaxmodel.reports.caveats import generation_caveats

    if hardware.gpu is None:
        name, reason = default_gpu(profile, measured)
        gpu = hardware.load(name)
        warn(f"using {name}, {reason}; choose another with --gpu")
    closing_notes.extend(generation_caveats(profile, gpu))
    if gpu.description == SIMULATOR and not warm and not measured and (len(profile) > 1 or not gpu["l2.copies"]):
        closing_notes.append("L2 starts empty for each kernel here; the simulator keeps it warm, as --warm does")
    return profile, gpu
