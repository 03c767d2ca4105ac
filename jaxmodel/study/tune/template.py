"""How a variant's parameters enter a launch: as macros, template arguments, lengths and arguments."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxmodel.errors import InputError
from jaxmodel.study.tune.expressions import Expression
from jaxmodel.study.tune.space import Variant
from jaxmodel.text import first_few
from jaxmodel.tracer import triton_launch
from jaxmodel.tracer.compile import compiler
from jaxmodel.tracer.compile.source_text import decode
from jaxmodel.tracer.preparing import Call, resolved

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
_CONSTANT = re.compile(r"\bconst(?:expr)?\s[\w \t:]*?\b(\w+)\s*=[^=;{}()<>]*;")
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*if.*?^[ \t]*#[ \t]*endif", re.MULTILINE | re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if\w*|endif|define|undef)\b[ \t]*(\w*)", re.MULTILINE)


class Template:
    """A `Call` in which lengths and arguments may be expressions."""

    def __init__(self, call: Call, names: Sequence[str], seed: int) -> None:
        def parsed(given: Any, role: str) -> Any:
            text = ",".join(map(str, given)) if isinstance(given, tuple | list) else given
            is_plain = not isinstance(text, str) or re.fullmatch(r"([\d\s,()]|(?<=\d)x)*", text)
            return given if is_plain else Expression(text, names, role)

        def argument(given: Any) -> Any:
            is_text = isinstance(given, str) and not re.search(r"[:{]|\.npy\s*$", given, re.IGNORECASE)
            return parsed(given, "the argument") if is_text and {*_WORD.findall(given)} & {*names} else given

        self.is_triton = triton_launch.is_triton(call.program)
        if twice := [name for name in names if name in {**call.options.defines, **call.keywords}]:
            raise InputError(f"{twice[0]} is both tuned and given a fixed value; keep one")
        call = call._replace(grid=parsed(call.grid, "the grid"), block=parsed(call.block, "the block"))
        if isinstance(call.shared, str):
            call = call._replace(shared=Expression(call.shared, names, "the shared memory"))
        self.call = resolved(
            call._replace(args=[*map(argument, call.args)] if isinstance(call.args, list | tuple) else call.args), seed
        )
        self.texts = {"": triton_launch.source_text(call.program)} if self.is_triton else _sources(call)
        self.of_the_code = list(names) if self.is_triton else self._macros(names)

    def filled(self, variant: Variant) -> Call:
        def numbers(given: Any) -> Any:
            return given.numbers(variant) if isinstance(given, Expression) else given

        def number(given: Any) -> Any:
            return numbers(given)[0] if isinstance(given, Expression) else given

        call = self.call
        call = call._replace(grid=numbers(call.grid), block=numbers(call.block), shared=int(number(call.shared)))
        call = call._replace(args=[number(argument) for argument in call.args])
        given = {name: variant[name] for name in self.of_the_code if variant[name] is not None}
        if self.is_triton:
            return call._replace(keywords={**call.keywords, **given})
        kernel = call.kernel and _WORD.sub(lambda word: _in_cpp(variant.get(word[0], word[0])), call.kernel)
        return call._replace(kernel=kernel, options=call.options._replace(defines={**call.options.defines, **given}))

    def _macros(self, names: Sequence[str]) -> list[str]:
        """All but the parameters of its templates, whose declarations a macro would break."""
        call = self.call
        is_compiled = any(compiler.is_ptx(text) or "\0" in text for text in self.texts.values())
        files = {} if is_compiled else {file: _COMMENT.sub(" ", text) for file, text in self.texts.items()}
        text, in_kernel = "\n".join(files.values()), set(_WORD.findall(call.kernel or ""))
        declared = {*re.findall(r"(\w+)\s*(?:=[^,]*)?,", ",".join(re.findall(r"\btemplate\s*<([^>]*)>", text)) + ",")}
        macros = [name for name in names if files and name not in declared & in_kernel]
        for file, content in files.items():
            _require_open(file, content, macros)
        expressions = [x for x in (call.grid, call.block, call.shared, *call.args) if isinstance(x, Expression)]
        in_launch = in_kernel.union(*(expression.names for expression in expressions))
        in_code = {*_WORD.findall(" ".join([text, *map(str, call.options.defines.values())]))}
        if unused := [name for name in names if name not in in_launch | in_code]:
            logging.getLogger("jaxmodel").warning(f"neither the source nor the launch names {first_few(unused)}")
        return macros


def _require_open(file: str, text: str, macros: list[str]) -> None:
    """A file must leave the values of these to the compiler's command."""
    if fixed := sorted(_always_defined(text).intersection(macros)):
        raise InputError(
            f"{file}: defines {fixed[0]} itself, so every variant would get that value; "
            f"put its #define between `#ifndef {fixed[0]}` and `#endif`"
        )
    if fixed := sorted({*_CONSTANT.findall(_CONDITIONAL.sub("", text))}.intersection(macros)):
        raise InputError(
            f"{file}: declares {fixed[0]} as a constant, and a parameter is a macro or a template argument; "
            f"make it a #define between `#ifndef {fixed[0]}` and `#endif`"
        )


def _in_cpp(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _always_defined(text: str) -> set[str]:
    """The macros that are defined outside any condition, or inside a header's guard alone."""
    found, conditions = set(), []
    directives = _DIRECTIVE.findall(text)
    for (kind, name), following in zip(directives, [*directives[1:], None], strict=False):
        if kind.startswith("if"):
            is_guard = kind == "ifndef" and following == ("define", name) and re.search(rf"define\s+{name}\s*\n", text)
            conditions.append(not is_guard)
        elif kind == "endif":
            del conditions[-1:]
        elif kind == "define" and not any(conditions):
            found.add(name)
    return found


def _sources(call: Call) -> dict[str, str]:
    """By name: the program, and the headers that it includes from its own folder or from those of -I."""
    source, content = compiler.read(call.program)
    folders = [Path(source).parent, *map(Path, call.options.includes)]
    texts, pending, seen = {source: decode(content)}, [source], set()
    while pending:
        homes = Path(file := pending.pop()).parent, *folders
        for path in (home.expanduser() / name for name in _INCLUDE.findall(texts[file]) for home in homes):
            with suppress(OSError, ValueError):
                if path.is_file() and path.resolve() not in seen:
                    seen.add(path.resolve())
                    texts[str(path)] = decode(compiler.read(path)[1])
                    pending.append(str(path))
    return texts
