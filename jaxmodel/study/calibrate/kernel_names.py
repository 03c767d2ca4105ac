"""Which traced kernels a measured name stands for. Every tool prints a C++ name in its own way."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from jaxmodel.names import name_parts

Family = tuple[list[str], list[str]]  # measured names, and the traced names that they cannot be told from


class _Name(NamedTuple):
    """Without what differs between one demangler and the next."""

    function: str  # with its scopes, as written
    scopes: tuple[str, ...]  # in lower case; the last is the function's own name
    template: str
    parameters: str


def _parsed(name: str) -> _Name:
    def bare(text: str) -> str:
        text = re.sub(r"\([\w: ]+\)(?=-?\d)|\b\w+::|\b(const|__restrict__)\b|\bvoid (?=\w)", "", text)
        text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text)
        return re.sub(r"\btrue\b", "1", re.sub(r"\bfalse\b", "0", text)).replace(" ", "")

    function, template, parameters = name_parts(name)
    template = bare(template)
    if "lambda" in template:  # tools agree only up to the signature of the function around it
        template = re.split(r"[(\[{]", template, maxsplit=1)[0] + "lambda"
    return _Name(function, tuple(function.casefold().split("::")), template, bare(parameters))


def _keys(name: _Name) -> list[Hashable]:
    """From the most that two spellings can share to the least. Nsight Compute prints T1 for a parameter's type."""
    own = name.scopes[-1]
    return [
        (name.function, name.template, name.parameters),
        (name.function, name.template),
        ("template", own, name.template),
        ("lambda", own) if name.template.endswith("lambda") else None,
    ]


def _same_scopes(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Nsight Compute shortens `at::native::f` to `at::f`, and people to `f`."""
    fewer, more = sorted((one, other), key=len)
    remaining = iter(more)
    return all(scope in remaining for scope in fewer)


class _Traced:
    """The traced names, indexed so that a look-up does not grow with the instances of a template."""

    def __init__(self, names: Iterable[str]) -> None:
        self.parsed = {name: _parsed(name) for name in dict.fromkeys(names)}
        self._index: dict[Hashable, list[str]] = defaultdict(list, {(): list(self.parsed)})
        self._scanned: dict[Hashable, list[str]] = {}
        for name, parts in self.parsed.items():
            for key in filter(None, [*_keys(parts), parts.scopes[-1]]):
                self._index[key].append(name)

    def meant_by(self, name: str) -> list[str]:
        """What either name leaves out is not compared. Equal answers are one object, so that they merge quickly."""
        if not name:
            return self._index[()]
        if name.startswith("_Z") and name in self.parsed:
            return [name]
        parts, is_mangled = _parsed(name), name.startswith("_Z")
        whole, but_parameters, *others = _keys(parts)
        own = parts.scopes[-1]
        keys = [whole, but_parameters, *others, ("template", own, "")] if parts.template else [whole, own]
        for key in filter(self._index.__contains__, keys):
            if found := self._scan(key, parts, is_mangled):
                return found
        return []

    def _scan(self, key: Hashable, parts: _Name, is_mangled: bool) -> list[str]:
        question = key, parts.function, is_mangled
        if question not in self._scanned:
            found = [
                other
                for other in self._index[key]
                if _same_scopes(parts.scopes, self.parsed[other].scopes) and not (is_mangled and other.startswith("_Z"))
            ]
            own = parts.function.rpartition("::")[2]
            for closer in (
                lambda other: other.function.endswith(own),  # in letter case too
                lambda other: other.template == parts.template,
            ):
                found = [other for other in found if closer(self.parsed[other])] or found
            overloads = defaultdict(list)
            for other in found:
                overloads[self.parsed[other].parameters].append(other)
            self._scanned[question] = found
            self._scanned |= {(question, parameters): names for parameters, names in overloads.items()}
        return self._scanned.get((question, parts.parameters)) or self._scanned[question]


def families(measured: Iterable[str], traced: Iterable[str]) -> list[Family]:
    """Measured names and the traced names that they stand for, merged wherever they overlap."""
    index = _Traced(traced)
    meanings = {name: found for name in dict.fromkeys(measured) if (found := index.meant_by(name))}
    leaders = {name: name for name in index.parsed}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    for first, *others in {id(found): found for found in meanings.values()}.values():
        for other in others:
            leaders[leader(other)] = leader(first)
    result: dict[str, Family] = {}
    for name, found in meanings.items():
        result.setdefault(leader(found[0]), ([], []))[0].append(name)
    for name in index.parsed:
        if leader(name) in result:
            result[leader(name)][1].append(name)
    return list(result.values())
