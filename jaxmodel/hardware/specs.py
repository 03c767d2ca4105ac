"""Spec files: the shipped ones, reading and writing."""

import difflib
import json
import logging
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.files import atomic, will_read
from jaxmodel.hardware.configs import config_in, read_config
from jaxmodel.hardware.configs.settings import LARGEST_FILE, Reading, read_text
from jaxmodel.hardware.gpu import DEFAULT_SOURCE, Gpu, default_gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.migrations import RETIRED, with_own_references, without_retired
from jaxmodel.hardware.values import find_key, format_value, parse_value
from jaxmodel.text import first_few, plain

FORMAT = 2
DEEPEST_BASE = 50
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the specs inside the package; a checkout keeps them beside it.
SPECS = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"

# The GPU that stands for each compute capability.
_TYPICAL = {35: "k40m", 52: "gtxtitanx", 60: "p100", 61: "gtx1080", 70: "v100", 75: "rtx2060", 80: "a100"}
_TYPICAL |= {86: "rtx3070", 89: "rtx4090", 90: "h100", 100: "b200", 120: "rtx5090"}


def gpu(name_or_path: "str | Path | Gpu") -> Gpu:
    """The GPU that a file or a simulator's folder describes, or else a shipped one by its name, in any letter case."""
    return name_or_path if isinstance(name_or_path, Gpu) else _load(name_or_path, Path(), ())


def gpu_names() -> list[str]:
    return sorted(path.stem for path in SPECS.glob("*.toml"))


def gpus() -> list[Gpu]:
    """The shipped GPUs, oldest first."""
    return sorted(map(shipped_gpu, gpu_names()), key=lambda shipped: (shipped["capability"], shipped.name))


@cache
def shipped_gpu(name: str) -> Gpu:
    """By its exact name, whatever files the user has."""
    return _read_file(SPECS / f"{name}.toml", ())


def name_of_card(card: str) -> str | None:
    """The shipped name within what the driver calls a card, such as "NVIDIA H100 PCIe" or "A100-SXM4-80GB"."""
    words = re.findall("[a-z0-9]+", card.lower())
    runs = {"".join(words[start : start + length]) for start in range(len(words)) for length in (1, 2, 3)}
    return max((name for name in gpu_names() if runs.issuperset(name.split("-"))), key=len, default=None)


def nearest_gpu(sm_version: int) -> Gpu:
    """The shipped GPU nearest to a compute capability (86 for 8.6), of the same generation if there is one."""
    nearest = min(_TYPICAL, key=lambda version: (abs(version // 10 - sm_version // 10), abs(version - sm_version)))
    return shipped_gpu(_TYPICAL[nearest])


def write_spec(
    gpu: Gpu, path: str | Path, *, description: str | None = None, fitted_to: str | None = None, base: str | None = None
) -> None:
    """Write `gpu` as a spec file, each figure with its source (see `Gpu.set`).

    The file holds every key, so it stands alone. With `base`, it holds only what differs from that GPU.
    """
    header = {
        "base": base,
        "description": gpu.description if description is None else description,
        "fitted_to": gpu.fitted_to if fitted_to is None else fitted_to,
    }
    lines = [f"format = {FORMAT}", *(f"{name} = {_quoted(text)}" for name, text in header.items() if text), ""]
    start = inherit(_load(base, Path(path).parent, ())) if base else None
    sources, inherited = gpu.sources, start.sources if start else {}
    for name, key in KEYS.items():
        value = parse_value(key, float(gpu[name]), 0)
        # Reading works these out anew where a file leaves them out: see `with_own_references`.
        is_derived = name.startswith(("reference_l2", "l2.clock"))
        if start and (start[name], inherited[name]) == (value, sources[name]) and not is_derived:
            continue
        text = format_value(key, value, digits=15)
        text = text if text[-1].isdigit() else _quoted(text)
        lines.append(f"{name} = {{ value = {text}, source = {_quoted(sources[name])} }}")
    try:
        with atomic(path) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot write the spec: {error.strerror}") from None


def _load(name_or_path: str | Path, folder: Path, reading: tuple[Path, ...]) -> Gpu:
    name = _squeezed(str(name_or_path))
    shipped = {_squeezed(known): known for known in gpu_names()}.get(name) if isinstance(name_or_path, str) else None
    try:
        path = folder / Path(name_or_path).expanduser()
        file = config_in(path) if path.is_dir() else path
        # A folder of traces may bear a GPU's name, and a spec that of its own base.
        if shipped and (not file.is_file() or file.resolve() in reading):
            return shipped_gpu(shipped)
        if shipped:
            logging.getLogger("jaxmodel").warning(f"{name_or_path} is your {plain(str(file))}, not the shipped GPU")
        if path.exists():
            return _read_file(file, reading)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{name_or_path}: {getattr(error, 'strerror', error)}") from None
    nearest = "".join(f"the nearest is {match}; " for match in difflib.get_close_matches(name, gpu_names(), n=1))
    raise InputError(
        f"{str(name_or_path)!r} is neither a file nor a GPU: {nearest}choose from {', '.join(gpu_names())}"
    )


def _squeezed(name: str) -> str:
    return re.sub("[ _-]", "", name.lower())


def _read_file(path: Path, reading: tuple[Path, ...]) -> Gpu:
    will_read(path)
    try:
        if path.resolve() in reading or len(reading) > DEEPEST_BASE:
            raise InputError("its bases go round in a circle; remove one `base` line")
        text = read_text(path)
        config = None if path.suffix.lower() == ".toml" else read_config(path, text)
        return _from_config(config, path) if config else _from_table(_parse_toml(text, path), path, reading)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    if len(text) > LARGEST_FILE:
        raise InputError("too large for a spec file, which is at most 1 MiB")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".toml":
            raise InputError(
                f'not valid TOML: {error}; text and values with units need quotes, as in "25MiB"'
            ) from None
        raise InputError(
            f"neither a spec file ({error}), nor a configuration of Accel-Sim, GCoM or PPT-GPU; see docs/specs.md"
        ) from None


def _from_config(config: Reading, path: Path) -> Gpu:
    """The file's figures, over those of the nearest shipped GPU."""
    result = nearest_gpu(config.capability)
    notes = [
        config.absent and f"absent, so as on {result.name}: {first_few(list(config.absent), 12)}",
        config.ignored and f"ignored, though they change its timing: {first_few(list(config.ignored), 40)}",
        config.remark,
    ]
    for note in filter(None, notes):
        logging.getLogger("jaxmodel").warning(plain(f"{path}: {note}"))
    result = replace(result, _sources=dict.fromkeys(KEYS, f"assumed: as on {result.name}"))
    # Such a file states its figures for one clock, and nothing was fitted to its card.
    unfitted = [name for name in KEYS if name.startswith(("interval.", "l2.clock", "launch.off_chip_share"))]
    result = result.set({name: KEYS[name].default for name in unfitted}, DEFAULT_SOURCE)
    for name, (value, source) in config.figures.items():
        try:
            result = result.set({name: value}, source)
        except InputError as error:
            raise InputError(f"{error} ({source})") from None
    result = with_own_references(result, set(), stands_alone=True)
    name = path.resolve().parent.name if path.name in ("gpgpusim.config", "trace.config") else path.stem
    return replace(result, name=plain(name), description=plain(config.description), fitted_to="")


def _from_table(table: dict[str, Any], path: Path, reading: tuple[Path, ...]) -> Gpu:
    version = table.pop("format", FORMAT)
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(
            f"spec format {version!r} is not {FORMAT}, the newest that this release reads; upgrade jaxmodel"
        )
    labels = {label: table.pop(label, "") for label in ("base", "name", "description", "fitted_to")}
    for label, text in labels.items():
        if not isinstance(text, str):
            raise InputError(f"`{label}` must be text in quotes")
    base = labels["base"]
    result = inherit(_load(base, path.parent, (*reading, path.resolve()))) if base else default_gpu()
    stated, retired = set(), {}
    for name, value, source in _figures(table):
        if name in stated:
            raise InputError(f"{name} is given twice; keep one")
        stated.add(name)
        if name in RETIRED:
            retired[name] = parse_value(RETIRED[name], value, RETIRED[name].default), plain(source or path.name)
        else:
            result = result.set({name: value}, plain(source or path.name))
    result = without_retired(result, retired)
    result = with_own_references(result, stated, stands_alone=not base)
    if not stated and not base:
        raise InputError('no hardware key and no base; start with a line such as base = "h100"')
    if not base and {"clock", "dram.latency"} <= stated and "reference_clock" not in stated:
        result = result.set({"reference_clock": result["clock"]}, "equal to `clock`")
    name, description, fitted_to = (plain(labels[label]) for label in ("name", "description", "fitted_to"))
    return replace(result, name=name or plain(path.stem), description=description, fitted_to=fitted_to)


def _figures(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Key, value and source of each figure, however the tables are nested."""
    for name, entry in table.items():
        if not isinstance(entry, dict) or prefix.count(".") > 3:
            yield _key_name(prefix + name), entry, ""
        elif "value" in entry and entry.keys() <= {"value", "source"}:
            yield _key_name(prefix + name), entry["value"], str(entry.get("source", ""))
        else:
            yield from _figures(entry, f"{prefix}{name}.")


def _key_name(name: str) -> str:
    return name.lower() if name.lower() in RETIRED else find_key(name).name


def inherit(base: Gpu) -> Gpu:
    """`base`, with each source naming the GPU that it was first stated for."""
    sources = {
        name: source if source.startswith(("assumed", "as on ")) else f"as on {base.name}: {source}"
        for name, source in base.sources.items()
    }
    return replace(base, _sources=sources)


def _quoted(text: str) -> str:
    return json.dumps(plain(text), ensure_ascii=False)  # a JSON string is a TOML string
