"""Rewrites the table of keys that ends docs/specs.md. Run it after changing jaxmodel/hardware/keys.py."""

from pathlib import Path

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value

PAGE = Path(__file__).with_name("specs.md")
HEADER = "| key | role | unit | default | bounds | meaning |\n|---|---|---|---|---|---|\n"


def current_page() -> str:
    rows = []
    for key in KEYS.values():
        bounds = ", ".join(key.choices) or f"{format_value(key, key.low)} to {format_value(key, key.high, 9)}"
        cells = f"`{key.name}`", key.role, key.unit, format_value(key, key.default), bounds, key.meaning
        rows.append(f"| {' | '.join(cells)} |\n")
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
