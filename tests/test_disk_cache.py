import os

from command_line import run

from jaxmodel.disk_cache import Shelf, key_of


def test_trimming_and_clearing_touch_only_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path))
    names = ["thesis.tex", "profiles/big.nsys-rep", f"profiles/{key_of(1)}", "compiled/a.out", "profiles/old/notes"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(5000))
        os.utime(tmp_path / name, (0, 0))
    shelf = Shelf("profiles", most_bytes=2500)
    for number in range(3):
        shelf.save(key_of(number), bytes(1008))
    Shelf("other", most_bytes=2500).save(key_of(0), bytes(1008))
    shelf.trim()
    assert sum(shelf.load(key_of(number)) is not None for number in range(3)) == 2
    assert "Removed 3 KiB" in run("clear-cache").out
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / name for name in names}
    assert not (tmp_path / "other").exists()


def test_an_entry_serves_only_its_own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path))
    shelf = Shelf("things", most_bytes=100)
    shelf.save(key_of("ab", "c"), b"one")
    (entry,) = (tmp_path / "things").iterdir()
    assert shelf.load(key_of("ab", "c")) == b"one"
    entry.rename(entry.with_stem(key_of("a", "bc")))
    assert shelf.load(key_of("a", "bc")) is None
