"""What the public functions accept in place of a `Profile` and a `Gpu`."""

from collections.abc import Iterable
from pathlib import Path

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.specs import gpu as load_gpu
from jaxmodel.profiles.profile import Profile
from jaxmodel.traces.schema import Trace

ProfileLike = Profile | str | Path | Trace | Iterable[str | Path | Trace]
GpuLike = Gpu | str | Path


def as_profile(profile: ProfileLike) -> Profile:
    """A profile as it is, or that of some traces."""
    if isinstance(profile, Gpu):
        raise InputError("the profile comes first, and then the GPU")
    if isinstance(profile, Profile):
        return profile
    from jaxmodel.profiles.pipeline.many_traces import (
        profile as read,  # with the readers, which a given profile does not need
    )

    return read(profile)


def scale(profile: ProfileLike, factor: float) -> Profile:
    """The profile of the same kernels, as if their grids and data were `factor` times as large.

    Each block does what a traced one did. Data is shared only among as many blocks as were traced.
    """
    from jaxmodel.profiles.scaling import scaled

    return scaled(as_profile(profile), factor)


def loaded(profile: ProfileLike, gpu: GpuLike) -> tuple[Profile, Gpu]:
    return as_profile(profile), load_gpu(gpu)
