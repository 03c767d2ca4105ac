"""Remakes the README's output and the tornado. Run it after changing the model, the A100's spec or the table."""

import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"


def jaxmodel(command: str, *options: str | Path) -> str:
    line = [sys.executable, "-m", "jaxmodel", command, "example:gemm_tiled", "--gpu", "a100", *options]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


if __name__ == "__main__":
    output = jaxmodel("predict")
    page = re.sub(r"(?s)(?<=```text\n).*?(?=```)", lambda _: output, README.read_text(encoding="utf-8"), count=1)
    README.write_text(page, encoding="utf-8")
    jaxmodel("sensitivity", "--plot", DOCS / "images" / "sensitivity.png")
