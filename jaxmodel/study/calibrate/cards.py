"""What measurements state of the card that they were taken on, and how a spec takes that in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import SET_BY_USER, Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.specs import gpu_names, name_of_card, shipped_gpu
from jaxmodel.hardware.values import format_value
from jaxmodel.study.calibrate.cases import settings_of
from jaxmodel.study.calibrate.measurements import Measurement

STATED = "stated by the measurements"
_SAME = 0.01  # figures this near each other are one figure, rounded or jittering


class Card(NamedTuple):
    name: str  # as the driver calls it; empty if no row does
    capability: int | None
    figures: Mapping[str, float]  # by key


def card_of(rows: Sequence[Measurement]) -> Card:
    """The one card of all the rows. One spec cannot stand for two, so that is an error."""
    witnesses: dict[str, tuple[str | float, Measurement]] = {}
    for row in rows:
        for fact, value in {"name": row.card, "capability": row.capability, **row.card_figures}.items():
            if not value:
                continue
            first, witness = witnesses.setdefault(fact, (value, row))
            if str(value).casefold() != str(first).casefold() and not (
                fact in row.card_figures and _same(value, first)
            ):
                one, other = (_shown(fact, each) for each in (first, value))
                raise InputError(
                    f"{row.place}: measured on a card with {other}, but {witness.place} on one with {one}; "
                    "give the measurements of one card at a time"
                )
    facts = {fact: value for fact, (value, _) in witnesses.items()}
    name, capability = str(facts.pop("name", "")), int(facts.pop("capability", 0))
    if not capability and (known := name_of_card(name)):
        capability = int(shipped_gpu(known)["capability"])
    return Card(name, capability or None, {key: float(value) for key, value in facts.items()})


def as_validated(gpu: Gpu, rows: Sequence[Measurement]) -> tuple[Gpu, list[str]]:
    """The card's own figures replace those of a shipped spec. A user's spec is judged as it stands, with a note."""
    card = card_of(rows)
    shipped = shipped_gpu(gpu.name) if gpu.name in gpu_names() else None
    open_keys = [key for key in card.figures if shipped and shipped.sources[key] == gpu.sources[key]]
    gpu, notes = _taking(gpu, card.figures, open_keys)
    if chosen := [key for key, source in gpu.sources.items() if source == SET_BY_USER]:
        own = [settings_of(row, gpu) for row in rows]
        overruled = [key for key in chosen if any(not _same(each.get(key, gpu[key]), gpu[key]) for each in own)]
        notes += [f"rows that state {key} are predicted with theirs, and not with yours" for key in overruled]
    return gpu, _other_card(gpu, card) + notes


def as_calibrated(gpu: Gpu, rows: Sequence[Measurement]) -> tuple[Gpu, list[str]]:
    """The spec of the card as it was measured, since the fit's errors hold only for that. `--set` still wins."""
    card = card_of(rows)
    stated = {**card.figures, **_common_settings(gpu, rows)}
    gpu, notes = _taking(gpu, stated, [key for key in stated if gpu.sources[key] != SET_BY_USER])
    return replace(gpu, description=card.name or gpu.description), _other_card(gpu, card) + notes


def _common_settings(gpu: Gpu, rows: Sequence[Measurement]) -> dict[str, float]:
    """What every row sets alike; the most SMs that a profiler saw; and the clock at which most of the time passed."""
    own = [settings_of(row, gpu) for row in rows]
    common = {key: value for key, value in own[0].items() if all(settings.get(key) == value for settings in own)}
    if all(row.profiled and "sms" in settings for row, settings in zip(rows, own, strict=True)):
        common["sms"] = max(settings["sms"] for settings in own)
    clocks = np.array([settings.get("clock", math.nan) for settings in own])
    # A table that sweeps the clock past the spec's own gives no reason to prefer another.
    swept = any(not row.profiled and _same(clock, gpu["clock"]) for row, clock in zip(rows, clocks, strict=True))
    if (known := np.flatnonzero(np.isfinite(clocks))).size and not swept:
        weights = [rows[i].cycles or (rows[i].seconds or 0) * clocks[i] or 1 for i in known.tolist()]
        common["clock"] = float(f"{np.quantile(clocks[known], 0.5, weights=weights, method='inverted_cdf'):.4g}")
    return common


def _taking(gpu: Gpu, stated: Mapping[str, float], open_keys: Sequence[str]) -> tuple[Gpu, list[str]]:
    differing = {key: value for key, value in stated.items() if not _same(value, gpu[key])}
    notes = []
    for key, value in differing.items():
        theirs, ours = (format_value(KEYS[key], each, digits=4) for each in (value, gpu[key]))
        outcome = f"so that is used, and not {ours}" if key in open_keys else f"but your {ours} is kept"
        notes.append(f"the measurements give {key} as {theirs}, {outcome}")
    return gpu.set({key: value for key, value in differing.items() if key in open_keys}, STATED), notes


def _other_card(gpu: Gpu, card: Card) -> list[str]:
    nearest = name_of_card(card.name)
    other_name = nearest and gpu.name in gpu_names() and not nearest.startswith(gpu.name + "-") and nearest != gpu.name
    if not other_name and card.capability in (None, gpu["capability"]):
        return []
    what = card.name or f"a card of capability {card.capability}"
    return [f"the measurements are of {what}, which is not {gpu.name}" + (f"; try --gpu {nearest}" if nearest else "")]


def _same(one: str | float, other: str | float) -> bool:
    return math.isclose(float(one), float(other), rel_tol=_SAME)


def _shown(fact: str, value: str | float) -> str:
    return f"the name {value}" if fact == "name" else f"{fact} {format_value(KEYS[fact], float(value), digits=4)}"
