"""Lets a command take a dataclass of options as one parameter, so that shared options are declared once."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any


def spread_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer a signature in which each parameter that is a dataclass is replaced by its fields."""
    groups: dict[str, type] = {}
    parameters = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation) and isinstance(parameter.annotation, type):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    def spread(**values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**built, **values)

    spread.__doc__ = command.__doc__
    spread.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    spread.__annotations__ = {p.name: p.annotation for p in parameters}
    return spread
