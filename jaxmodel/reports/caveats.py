"""What makes a prediction less sure, in a line each."""

from typing import TYPE_CHECKING

from jaxmodel.names import short_name
from jaxmodel.text import first_few, percent
from jaxmodel.traces.architectures import generation

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.profiles import Profile


def generation_caveats(profile: "Profile", gpu: "Gpu") -> list[str]:
    """One line, if any trace holds the machine code of another generation than the GPU's."""
    own = generation(round(float(gpu["capability"])))
    versions = sorted({kernel.launch.sm_version for kernel in profile.kernels} - {0})
    if not (others := [f"sm_{version} ({generation(version)})" for version in versions if generation(version) != own]):
        return []
    return [
        f"the trace is code for {first_few(others)}, another generation than {gpu.name} ({own}), "
        "whose own code may differ in registers, spills and instructions"
    ]


def caveats(profile: "Profile") -> list[str]:
    """What makes a prediction less sure: traces that hold only some blocks, and opcodes of no known pipe."""
    notes = []
    sampled = [
        f"{short_name(k.launch.name)} (launch {k.launch.id}, {k.sampled * 100:.3g}% of its blocks)"
        for k in profile.kernels
        if k.sampled < 1
    ]
    if sampled:
        notes.append(f"sampled, so scaled up to the whole grid: {first_few(sampled)}")
    if silent := [
        f"{short_name(k.launch.name)} (launch {k.launch.id}, {k.silent_warps * 100:.3g}% of its warps)"
        for k in profile.kernels
        if k.silent_warps
    ]:
        notes.append(f"no GPU runs a warp without an instruction, so work is missing from: {first_few(silent)}")
    worst: dict[str, tuple[float, str]] = {}
    for kernel in profile.kernels:
        for opcode, share in kernel.unknown_opcodes.items():
            worst[opcode] = max(worst.get(opcode, (0.0, "")), (share, kernel.launch.name))
    unknown = [
        f"{opcode} ({percent(share, 1)} of {short_name(name)})"
        for opcode, (share, name) in sorted(worst.items(), key=lambda item: item[1], reverse=True)
    ]
    if unknown:
        notes.append(f"unknown opcodes, timed as simple arithmetic: {first_few(unknown)}")
    return notes
