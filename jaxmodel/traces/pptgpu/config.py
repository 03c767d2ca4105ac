"""Launch figures, from `app_config.py` or from options. The file is parsed, and never run."""

import ast
import re
import warnings
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, streams
from jaxmodel.traces.launches import checked
from jaxmodel.traces.options import Options, flag, triple
from jaxmodel.traces.places import Place
from jaxmodel.traces.schema import Launch

_KEYS = {"grid": "grid_size", "block": "block_size", "registers": "num_registers", "shared_bytes": "shared_mem_bytes"}


def read_kernels(place: Place) -> dict[int, dict[str, Any]]:
    """Each launch's dictionary, by its number, in the order of `app_kernels_id`."""
    values: dict[str, Any] = {}
    line = 1
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(streams.whole_text(place, limits.LITERAL_BYTES)).body
        for statement in statements:
            line = statement.lineno
            match statement:
                case ast.Assign([ast.Name(name)], value) if re.fullmatch(r"kernel_[0-9]{1,18}|app_kernels_id", name):
                    values[name] = ast.literal_eval(value)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or line
        raise InputError(
            f"{place.name}:{line}: expected plain Python values, as PPT-GPU's tracer writes them"
        ) from None
    numbers = values.pop("app_kernels_id", None)
    if numbers is None:
        raise InputError(f"{place.name}: 'app_kernels_id' is missing, so the file is cut short; trace it again")
    if not isinstance(numbers, (list, tuple)) or not all(isinstance(values.get(f"kernel_{n}"), dict) for n in numbers):
        raise InputError(f"{place.name}: 'app_kernels_id' must list numbers N that each have a 'kernel_N' dictionary")
    return {int(number): values[f"kernel_{number}"] for number in numbers}


def launch(number: int, figures: dict[str, Any], options: Options, source: str) -> Launch:
    """Options take the place of the file's figures."""
    given = {"shared_bytes": 0} | {name: figures[key] for name, key in _KEYS.items() if key in figures}
    given |= {name: getattr(options, name) for name in _KEYS if getattr(options, name) is not None}
    if lacking := [flag(name) for name in _KEYS if name not in given]:
        raise InputError(f"{source}: does not say how the kernel was launched; give {', '.join(lacking)}")
    for name in ("registers", "shared_bytes"):
        if not re.fullmatch("[0-9]{1,18}", str(given[name])):
            raise InputError(f"{source}: {_KEYS[name]} cannot be {str(given[name])[:40]!r}; give a whole number")
    if not 0 <= (options.l2_hit_rate or 0) <= 1:
        raise InputError(f"--l2-hit-rate cannot be {options.l2_hit_rate}; give a fraction from 0 to 1")
    name = str(figures.get("kernel_name", f"kernel_{number}"))
    grid, block = triple(given["grid"], "grid"), triple(given["block"], "block")
    return checked(Launch(name, number, grid, block, int(given["registers"]), int(given["shared_bytes"]), 0), source)
