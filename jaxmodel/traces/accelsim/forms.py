"""One kernel may lie in a folder in several forms: raw and grouped, plain and compressed, fresh and left over."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from jaxmodel.errors import InputError
from jaxmodel.traces.accelsim import header_of
from jaxmodel.traces.places import Place, note

TRACE = re.compile(r"(.*)(\.trace[gz]?(?:\.xz|\.gz)?)", re.IGNORECASE)
_QUICKEST = [kind + packing for kind in (".traceg", ".tracez", ".trace") for packing in ("", ".xz", ".gz")]
_COPYING_SECONDS = 60  # files that are copied without their dates get new ones in any order


def by_kernel(names: Iterable[str]) -> dict[str, list[str]]:
    """Names of traces by their stem, the quickest form to read first."""
    forms = defaultdict(list)
    for match in sorted(filter(None, map(TRACE.fullmatch, names)), key=lambda match: _QUICKEST.index(match[2].lower())):
        forms[match[1]].append(match[0])
    return forms


class Twins:
    """Chooses among the forms of each kernel, and remembers those that turned out to be of another run."""

    def __init__(self) -> None:
        self.stale: list[tuple[Place, Place]] = []  # each with the form that supersedes it

    def choose(self, forms: list[Place], named: Place | None = None) -> Place:
        """The quickest form that holds the latest run. One that the user `named` wins, unless it is empty."""
        if len(forms) == 1:
            return forms[0]
        runs = {}
        for form in forms:
            with suppress(InputError):
                if (header := header_of(form)).has_body:
                    runs[form] = header.launch, header.shared_base, header.local_base
        if not runs:
            return named or forms[0]
        # Other forms are made from the raw one, so it is the latest unless it is clearly older.
        written = {form: os.path.getmtime(form.path) for form in runs}
        latest = max(runs, key=lambda form: written[form] + _COPYING_SECONDS * _is_raw(form))
        chosen = next(form for form in runs if runs[form] == runs[latest] and written[form] >= written[latest])
        if named and named in runs:
            retraced = _is_raw(latest) and written[latest] > written[named] + _COPYING_SECONDS
            if retraced or runs[named] != runs[latest]:
                self.stale.append((named, chosen))
            return named
        self.stale += [(form, chosen) for form in runs if runs[form] != runs[latest]][:1]
        return chosen

    def report(self, used: bool = False) -> None:
        if self.stale:
            old, new = self.stale[0]
            others = f", like {len(self.stale) - 1:,} more," * (len(self.stale) > 1)
            outcome = "name the folder to read the latest" if used else "reading the latest"
            note(f"{old.name}{others} is of an earlier run than {new.path.name}; {outcome}")


def _is_raw(form: Place) -> bool:
    return bool(re.search(r"\.trace(\.xz|\.gz)?$", form.name, re.IGNORECASE))
