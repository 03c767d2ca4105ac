import pytest
import toy_model

import jaxmodel as jm


@pytest.fixture(scope="session")
def mix():
    """Two kernels: blocks of 32 warps, and of 8."""
    return jm.profile(["example:gemm_tiled", "example:saxpy"])


@pytest.fixture
def toy(monkeypatch):
    """Makes `model="toy"` available."""
    toy_model.install(monkeypatch)
