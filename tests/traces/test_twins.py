"""A stale, empty or converted twin neither hides nor doubles a launch."""

import os
import shutil

import pytest
from trace_text import EXIT, HEAP, Kernel, Step, chunks, header, save

import jaxmodel as jm


def write_run(folder, name, count, suffix, written=None, address=HEAP):
    """Some launches and their list, raw for the suffix "" and grouped for "g"."""
    kernel = Kernel((1, 1, 1), [[[Step(0, "LDG.E", 1, (1,), (2,), (address,)), EXIT]]])
    text = (kernel.grouped() if suffix else kernel.raw()).replace("name = kernel", f"name = {name}")
    names = [f"kernel-{number}.trace{suffix}" for number in range(1, count + 1)]
    files = [save(folder, text.replace("id = 1", f"id = {n}"), file) for n, file in enumerate(names, 1)]
    for file in [*files, save(folder, "\n".join(names), "kernelslist" + ".g" * bool(suffix))] if written else []:
        os.utime(file, (written, written))


def names(*paths):
    return [trace.launch.name for trace in jm.open_traces(paths)]


@pytest.mark.parametrize("grouped_at", [1000, 5001], ids=["older", "copied without dates"])
@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 1), (2, 2)])
def test_a_program_that_was_traced_again_hides_its_old_grouped_traces(tmp_path, caplog, old, new, grouped_at):
    write_run(tmp_path, "old", old, "g", grouped_at)
    write_run(tmp_path, "new", new, "", 5000)
    assert names(tmp_path) == ["new"] * new
    assert "of an earlier run" in caplog.text
    caplog.clear()
    assert names(tmp_path / "kernelslist.g") == ["old"] * old and "of an earlier run" in caplog.text


def test_the_later_form_is_read_even_if_the_headers_agree(tmp_path, caplog):
    write_run(tmp_path, "k", 1, "g", 1000)
    write_run(tmp_path, "k", 1, "", 5000, HEAP + 128)
    assert chunks(tmp_path)[0].addresses["base"].to_pylist() == [HEAP + 128]
    write_run(tmp_path, "k", 1, "g", 5005, HEAP + 128)
    assert jm.open_traces(tmp_path)[0].source.endswith("traceg") and not caplog.text


def test_a_grouped_list_that_the_user_cut_down_counts(tmp_path):
    write_run(tmp_path, "k", 3, "", 1000)
    write_run(tmp_path, "k", 1, "g", 2000)
    assert names(tmp_path) == ["k"]


@pytest.mark.parametrize("left", ["", header(id=2, name="k")])
def test_an_empty_twin_gives_way(tmp_path, left):
    write_run(tmp_path, "k", 2, "", 1000)
    write_run(tmp_path, "k", 2, "g", 2000)
    save(tmp_path, left, "kernel-2.traceg")
    assert len(chunks(tmp_path)) == len(chunks(tmp_path / "kernelslist.g")) == 2
    save(tmp_path, "", "kernelslist.g")
    assert len(chunks(tmp_path)) == 2
    for name in ("kernelslist", "kernelslist.g"):
        (tmp_path / name).unlink()
    assert len(chunks(tmp_path)) == 2


def test_a_damaged_twin_points_to_the_other(tmp_path):
    write_run(tmp_path, "k", 1, "", 1000)
    write_run(tmp_path, "k", 1, "g", 2000)
    file = save(tmp_path, (tmp_path / "kernel-1.traceg").read_text()[:-30])
    with pytest.raises(jm.InputError, match=r"cut short.*its twin kernel-1\.trace$"):
        chunks(tmp_path)
    with pytest.raises(jm.InputError, match=r"empty.*its twin kernel-1\.trace$"):
        chunks(save(tmp_path, "", file.name))


def test_a_conversion_beside_its_source_counts_once(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "study/app", "k", 2, "g", 1000)
    for _ in range(2):  # the second replaces the first
        jm.convert("study", "study/small")
        assert names("study") == ["k"] * 2
    assert "study/small is left out, as a twin of study/app" in caplog.text
    os.rename("study/app/kernel-2.traceg", "aside")
    assert names("study") == ["k"] * 2
    os.rename("aside", "study/app/kernel-2.traceg")
    jm.convert("study/app", "study/part", launches=2)
    os.rename("study/app", "study/moved")
    assert names("study") == ["k"] * 2
    shutil.rmtree("study/moved")
    assert names("study") == ["k"] * 2
    with pytest.raises(jm.InputError, match="one of the inputs"):  # now the only copy
        jm.convert("study", "study/small")
    write_run(tmp_path / "study/app", "new", 3, "g", 2**31 - 1)
    assert names("study") == ["new"] * 3


def test_a_run_on_other_data_is_no_twin(tmp_path):
    write_run(tmp_path / "gone", "k", 2, "g", 1000)
    write_run(tmp_path / "study/app", "k", 2, "g", 1000, HEAP + 128)
    jm.convert(tmp_path / "gone", tmp_path / "study/other")
    assert names(tmp_path / "study") == ["k"] * 4


def test_twins_that_are_named_both_count_with_a_note(tmp_path, caplog):
    write_run(tmp_path / "app", "k", 1, "", 1000)
    write_run(tmp_path / "app", "k", 1, "g", 2000)
    assert names(tmp_path / "app", tmp_path / "app") == ["k"] * 2 and not caplog.text
    for other in (tmp_path / "app/kernel-1.trace", jm.convert(tmp_path / "app", tmp_path / "small")):
        caplog.clear()
        assert names(tmp_path / "app", other) == ["k"] * 2 and "both are counted" in caplog.text
