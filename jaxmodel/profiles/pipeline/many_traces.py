"""From traces to one `Profile`: from the cache where possible, and otherwise on all the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxmodel.errors import InputError
from jaxmodel.profiles import cache as store
from jaxmodel.profiles.pipeline.workers import Job, build_all
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.traces import open_traces
from jaxmodel.traces.places import note
from jaxmodel.traces.schema import Launch, Trace
from jaxmodel.traces.selection import chooser

if TYPE_CHECKING:
    from jaxmodel.profiles.profile import Profile

Progress = Callable[[float, float], None]


def profile(
    traces: Any,
    *,
    warm: bool = True,
    progress: Progress | None = None,
    executor: Executor | None = None,
    meanwhile: Callable[[], object] | None = None,
    **reading: Any,
) -> "Profile":
    """Read traces once, into a profile that is valid for every GPU.

    `traces` is a path, a `Trace`, or several. `reading` goes to `open_traces`: `only`, `launches`, `partial` and so on.
    Launches that are left out are still read for what they leave in L2. `warm=False` saves that work, for a profile
    that will only be predicted cold: each launch then finds L2 empty.
    `progress(done, total)` is called as kernels finish. Work runs on `executor`, or else on this machine's cores.
    Unless the cache has it all, this process calls `meanwhile()` as that work begins.
    """
    choose = chooser(reading.pop("only", None), reading.pop("launches", None))
    chosen = choose(opened := open_traces(traces, **reading))
    result = profile_with(chosen, [Fidelity()] * len(chosen), progress, executor, warm, meanwhile)
    if len(chosen) == len(opened):
        return result
    among = tuple((trace.source, trace.launch) for trace in opened)
    return replace(result, kernels=tuple(replace(kernel, among=among) for kernel in result.kernels))


def profile_with(
    traces: Sequence[Trace],
    fidelities: Sequence[Fidelity],
    progress: Progress | None = None,
    executor: Executor | None = None,
    warm: bool = True,
    meanwhile: Callable[[], object] | None = None,
) -> "Profile":
    launches = []
    for trace, fidelity in zip(traces, fidelities, strict=True):
        launches += [Job(skipped, Fidelity(), chosen=False) for skipped in trace.skipped if warm]
        launches.append(Job(replace(trace, skipped=()) if trace.skipped else trace, fidelity, chosen=True))
    entries = [store.entry_for(job.trace, job.fidelity) for job in launches]
    jobs = dict(sorted(zip(entries, launches, strict=True), key=lambda pair: pair[1].chosen))
    built: dict[str, bytes] = {entry: found for entry in jobs if (found := store.PROFILES.load(entry))}
    if missing := {entry: job for entry, job in jobs.items() if entry not in built}:
        done, total = 0, sum(job.cost for job in missing.values())
        with closing(build_all(missing, executor, meanwhile)) as results:
            for entry, content in results:
                if isinstance(content, InputError):
                    note(f"a warm L2 lacks an earlier launch: {content}")
                else:
                    store.PROFILES.save(entry, content)
                    built[entry] = content
                done += missing[entry].cost
                if progress:
                    progress(done, total)
        store.PROFILES.trim()
    return _assembled(launches, [built.get(entry) for entry in entries], warm)


def profile_of_packed(built: Sequence[tuple[Launch, bytes]], warm: bool) -> "Profile":
    """Kernels that were profiled one by one. If `warm`, each follows a launch of itself."""
    jobs, packed = [], list[bytes | None]()
    for index, (launch, content) in enumerate(built):
        trace = Trace(launch, "", lambda: iter(()), str, application=str(index))
        for chosen in (False, True) if warm else (True,):
            jobs.append(Job(trace, Fidelity(), chosen))
            packed.append(content)
    return _assembled(jobs, packed, warm)


def _assembled(launches: list[Job], packed: list[bytes | None], warm: bool) -> "Profile":
    from jaxmodel.profiles.pipeline.assembly import assemble  # imports JAX, which can wait until the workers are busy

    return assemble(launches, packed, warm)
