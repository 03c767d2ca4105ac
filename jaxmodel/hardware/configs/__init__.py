"""Other tools' hardware files. A format is one module with `recognises(text)` and `read(path, text)`."""

from pathlib import Path

from jaxmodel.hardware.configs import accelsim, gcom, pptgpu
from jaxmodel.hardware.configs.settings import Reading

FORMATS = (accelsim, gcom, pptgpu)


def config_in(folder: Path) -> Path:
    """The file that a folder stands for, which may be absent."""
    main, trace = folder / "gpgpusim.config", folder / "trace.config"
    return trace if trace.is_file() and not main.is_file() else main


def read_config(path: Path, text: str) -> Reading | None:
    """What the file says, or None if it is in none of these formats."""
    return next((module.read(path, text) for module in FORMATS if module.recognises(text)), None)
