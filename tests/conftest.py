import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests run each compiled program once or twice, so optimising it would take most of their time.
_OLD_EMITTER = " --xla_cpu_use_fusion_emitters=false" * (version("jaxlib").startswith("0.10."))
os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=0{_OLD_EMITTER}")

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Parallel workers share it, so that each model is compiled once."""
    own = tmp_path_factory.getbasetemp()
    os.environ["JAXMODEL_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "samples").is_dir():
        pytest.skip("needs the ../shared folder of corpus and sample files")
    return folder
