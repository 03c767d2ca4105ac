"""The manual is true: its examples run, its links resolve, and it names all that is public."""

import os
import re
import runpy
import shlex
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from command_line import run
from markdown_it import MarkdownIt

import jaxmodel as jm
from jaxmodel.cli import COMMANDS

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
EXTRAS = {
    "tracer": ("elftools", r"jaxmodel (trace|run) |jm\.(trace|run)\("),
    "cluster": ("distributed", r"--cluster|jm\.cluster\("),
}


def text(page):
    return page.read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(text(page))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(page)
    headings = (parsed[place + 1].content for place, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "bash", "python")], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    """In order, in an empty folder. What cannot run there is fenced as `sh` or `py`."""
    examples = blocks(page, "bash", "python")
    for extra, (module, use) in EXTRAS.items():
        if not find_spec(module) and any(re.search(use, block.content) for block in examples):
            pytest.skip(f"needs the `{extra}` extra")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    names = {"__name__": "example"}
    for block in examples:
        line = block.map[0] + 1
        if block.info == "python":
            exec(compile("\n" * line + block.content, page, "exec"), names)
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", block.content], capture_output=True, text=True)
            assert done.returncode == 0, f"{page.name}:{line}: {done.stderr}"


def test_the_readme_shows_what_its_first_command_prints():
    command = shlex.split(blocks(README, "sh")[0].content.rpartition("&& jaxmodel ")[2])
    shown, printed = blocks(README, "text")[0].content, run(*command).out

    def words(output):
        return re.findall(r"[a-z_]+", output)

    def cycles(output):
        return float(re.search(r"([\d,]+) cycles", output)[1].replace(",", ""))

    remedy = "run `python docs/readme_example.py`"
    assert words(shown) == words(printed), remedy
    assert cycles(shown) == pytest.approx(cycles(printed), rel=0.01), remedy


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(README))


def test_the_api_page_lists_exactly_the_public_names():
    listed = re.findall(r"^\| `jm\.(\w+)", text(DOCS / "api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(jm.__all__)


def test_the_commands_page_names_every_command():
    assert set(COMMANDS) <= set(re.findall(r"`([\w-]+)`", text(DOCS / "commands.md")))


def test_the_worked_example_is_current():
    script = runpy.run_path(str(ROOT / "docs/worked_example.py"))

    def figures(page):
        rows = page.partition(script["HEADER"])[2].partition("\n\n")[0].splitlines()
        return [float(row.split("|")[3].replace(",", "")) for row in rows]

    written = figures(script["PAGE"].read_text(encoding="utf-8"))
    assert written == pytest.approx(figures(script["current_page"]()), rel=0.01), "run: python docs/worked_example.py"
