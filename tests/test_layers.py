"""Imports run one way, as docs/architecture.md draws them."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "jaxmodel"

BASE = {"errors", "files", "disk_cache", "text", "names", "notebook", "compiled", "native"}
MAY_IMPORT = {name: set() for name in BASE} | {
    "traces": set(),
    "hardware": set(),
    "tracer": {"traces", "hardware", "profiles"},
    "profiles": {"traces"},
    "model": {"traces", "profiles", "hardware"},
    "study": {"traces", "tracer", "profiles", "hardware", "model"},
    "reports": {"traces", "tracer", "profiles", "hardware", "model", "study"},
    "cli": {"traces", "tracer", "profiles", "hardware", "model", "study", "reports"},
}


def public_names():
    """The layer behind each name that `import jaxmodel` offers."""
    stub = ast.parse((PACKAGE / "__init__.pyi").read_text(encoding="utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: node.module.split(".")[0] for node in imports for alias in node.names} | {
        "__version__": "errors"
    }


def imported_layers(source, package):
    """The layers that some code imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for top, *rest in (name.split(".") for name in names):
            if top == "jaxmodel" and rest:
                yield rest[0] if rest[0] in MAY_IMPORT else public_names()[rest[0]]
            elif top == "jaxmodel":
                yield "reports"  # the bare package reaches every public name


def test_every_form_of_import_is_seen():
    source = "import jaxmodel.cli\nfrom ..study import a\ndef f():\n from jaxmodel import gpu\n from . import b"
    assert set(imported_layers(source, "jaxmodel.model")) == {"cli", "study", "hardware", "model"}


def test_every_module_has_a_layer():
    tops = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert tops - {"__init__", "__main__"} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_a_layer_imports_only_those_before_it(layer):
    wrong = {
        f"{path.relative_to(PACKAGE)} imports {other}"
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
        for other in imported_layers(path.read_bytes(), ".".join(path.parent.relative_to(PACKAGE.parent).parts))
        if other not in BASE | MAY_IMPORT[layer] | {layer}
    }
    assert not wrong
