"""What Typer lacks: a dataclass of options as one parameter, options with several values or only one, grouped help."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import typer
from typer.core import TyperCommand

# What a further value of each option looks like, so that it is not taken for a TRACE.
_FURTHER_VALUE: dict[str, Callable[[str], object]] = {
    "--measured": re.compile(r"(?i)[^-].*\.(csv|tsv|txt|log|out|o\d+)").fullmatch,
    "--fit": lambda text: re.fullmatch(r"\w+\.[\w.*]+", text) and not os.path.exists(text),
    **dict.fromkeys(
        ("--set", "--vary", "--param", "--change"),
        lambda text: re.match(r"\w[\w.+]*=", text) and not os.path.exists(text),
    ),
    "--with": lambda text: not text.startswith("-"),
    "--pareto": lambda text: (
        re.fullmatch(r"(?i)time|area|energy|power|\w*([,+ ]\w*)+", text) and not os.path.exists(text)
    ),
}
_WITHOUT_VALUE = {"--pareto": "time,area"}  # what an option means if no value follows it


# To drop the first of two would answer another question than was asked. Other options may be overridden.
_ONLY_ONCE = {
    "gpu": "this command takes one; run it for each, or give them all to `report`",
    "only": "join the patterns, as in 'gemm|conv'",
    "launches": "join the ranges, as in 1-4,9",
    "designs": "join the lists in one file",
    "variants": "join the lists in one file",
}

# What Typer adds to the help, and a user has no need of.
_TYPE = re.compile(r" <(list\[)?str\]?>$")
_BOUND = re.compile(r"; [\d<=]*x[<>]=[\d.]+|\s*\[x>=[\d.]+\]")


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses a second value of an option that would silently keep only its last."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if option.name in _ONLY_ONCE and not option.multiple and given.count(option) > 1:
                raise typer.BadParameter(f"given more than once; {_ONLY_ONCE[option.name]}", ctx, None, option.opts[-1])
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer heeds `rich_help_panel` only if it draws the help with Rich, which is slow to import."""
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                group = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                groups.setdefault(group, []).append((_TYPE.sub("", record[0]), _BOUND.sub("", record[1])))
        for title in filter(groups.get, groups):
            with formatter.section(title):
                formatter.write_dl(groups[title])


def repeat_options(arguments: Sequence[str]) -> list[str]:
    """`--measured a.csv b.csv`, as a shell expands `*.csv`, becomes `--measured a.csv --measured b.csv`."""
    result: list[str] = []
    for index, argument in enumerate(arguments):
        if argument == "--":  # what follows is a program's own
            return [*result, *arguments[index:]]
        if len(result) >= 2 and result[-2] in _FURTHER_VALUE and _FURTHER_VALUE[result[-2]](argument):
            result.append(result[-2])
        result.append(argument)
        following = "".join(arguments[index + 1 : index + 2])
        if argument in _WITHOUT_VALUE and not _FURTHER_VALUE[argument](following):
            result[-1] += f"={_WITHOUT_VALUE[argument]}"
    return result


def spread_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer a signature in which each parameter that is a dataclass is replaced by its fields."""
    groups: dict[str, type] = {}
    parameters: list[inspect.Parameter] = []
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
