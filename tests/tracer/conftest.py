from functools import cache
from pathlib import Path

import pytest

from jaxmodel.errors import InputError
from jaxmodel.traces.architectures import ARCHITECTURES

ROOT = Path(__file__).resolve().parents[2]
KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture(scope="session", autouse=True)
def _needs_the_extra():
    from jaxmodel.tracer.compile import toolkit

    try:
        toolkit.root()
    except InputError:
        pytest.skip("needs the `tracer` extra")


@pytest.fixture(scope="session", params=[86, 90, 120], ids="sm_{}".format)
def version(request):
    """One of each family of machine code."""
    return request.param


@pytest.fixture(scope="session")
def cubin():
    """Compiles a file of `kernels/` or of the workloads, once."""
    from jaxmodel.tracer.compile import compiler

    @cache
    def compiled(name, version=90):
        path = next(p for folder in (KERNELS, ROOT / "bench/workloads") if (p := folder / f"{name}.cu").exists())
        return compiler.build(path, ARCHITECTURES[version]).cubin

    return compiled
