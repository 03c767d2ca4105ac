import runpy
from pathlib import Path


def test_the_documented_keys_are_current():
    script = runpy.run_path(str(Path(__file__).resolve().parents[2] / "docs" / "key_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["current_page"](), "run: python docs/key_table.py"
