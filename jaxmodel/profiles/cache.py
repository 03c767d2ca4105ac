"""Packed profiles as entries of the cache on disk, keyed by content."""

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.traces.schema import Trace

PROFILES = Shelf("profiles", most_bytes=2 * 2**30)


def code_version() -> str:
    return source_version("traces/**/*.py", "profiles/**/*.py", "native/*.py")


def entry_for(trace: Trace, fidelity: Fidelity) -> str:
    launch = vars(trace.launch) | {"id": 0, "stream": 0}  # the repeats of a launch share a profile
    facts = *launch.values(), trace.sampled, trace.memory_bytes, trace.host_ranges, *vars(fidelity).values()
    return key_of((code_version(), trace.digest(), facts))
