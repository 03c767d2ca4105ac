"""An application of kernels that read, and copies that write, ranges of lines, against one LRU stack."""

from dataclasses import replace

import numpy as np
import pytest
from command_line import run
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels_by_hand import read_lines, store, write_kernel
from trace_text import HEAP, save

import jaxmodel as jm

_RANGES = st.builds(lambda first, count: range(first, first + count), st.integers(0, 400), st.integers(1, 250))


def with_l2(lines, dirty_share=1):
    sizes = {"l2.size": 128 * lines, "reference_l2_size": 128 * lines}
    return jm.gpu("v100").set(
        sizes | {"l2.scatter": 0, "l2.partitions": 1, "dram.fetch": 32, "l2.dirty_share": dirty_share}
    )


def application(folder, events):
    entries = []
    for number, (what, lines) in enumerate(events, 1):
        if what == "copy":
            entries.append(f"MemcpyHtoD,{HEAP + 128 * lines[0]:#018x},{128 * len(lines)}")
        else:
            program = read_lines(lines) if what == "read" else [store(128 * line) for line in lines]
            entries.append(write_kernel(folder, program, id=number).name)
    return save(folder, "\n".join(entries) + "\n", "kernelslist.g")


def missed_sectors(events, capacity):
    stack, missed = [], []
    for what, lines in events:
        count = 0
        for line in lines:
            count += line not in stack[:capacity]
            stack = [line, *(other for other in stack if other != line)]
        missed += {"read": [4 * count], "write": [0], "copy": []}[what]
    return missed


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["read", "write", "copy"]), _RANGES), max_size=3), _RANGES)
def test_a_warm_l2_is_one_lru_stack(tmp_path_factory, earlier, last):
    events = [*earlier, ("read", last)]
    profile = jm.profile(application(tmp_path_factory.mktemp("application"), events))
    for capacity in (128, 256, 1024):
        warm, cold = (jm.cache(profile, with_l2(capacity), warm=warm) for warm in (True, False))
        assert warm.dram_read_sectors == pytest.approx(missed_sectors(events, capacity), abs=1)
        assert cold.dram_read_sectors.tolist() == [
            4 * len(r) * (what == "read") for what, r in events if what != "copy"
        ]
        assert warm.l1_hit_rate.tolist() == cold.l1_hit_rate.tolist()


@pytest.mark.parametrize(("l2_lines", "missed"), [(2**17, 0), (2**14, 1)])
def test_a_large_copy_is_found_if_it_fits(tmp_path, l2_lines, missed):
    listed = application(tmp_path, [("copy", range(2**16)), ("read", range(0, 2**15, 8))])
    analysis = jm.cache(listed, with_l2(l2_lines), warm=True)
    assert 1 - analysis.l2_load_hit_rate[0] == pytest.approx(missed, abs=0.02)
    assert analysis.instructions[0][0]["l2_miss_rate"] == pytest.approx(missed, abs=0.02)


def test_applications_do_not_warm_each_other(tmp_path):
    lists = [application(tmp_path / name, [("read", range(64))] * 2) for name in "ab"]
    assert jm.cache(lists, with_l2(1024), warm=True).dram_read_sectors.tolist() == [256, 0, 256, 0]


@pytest.mark.parametrize("model", ["default", "gcom", "ppt-gpu"])
def test_every_model_runs_faster_on_what_l2_kept(tmp_path, model):
    profile = jm.profile(application(tmp_path, [("read", range(64))] * 2))
    found = jm.predict(profile, with_l2(1024), model=model, warm=True)
    assert found.dram_read_sectors.tolist() == pytest.approx([256, 0], abs=1)
    assert found.cycles[1] < 0.9 * found.cycles[0]


def written_sectors(events, capacity, room):
    """What each launch writes back, from an L2 of `capacity` lines of which `room` may be dirty."""
    since_store, written = {}, []  # for each dirty line, oldest first, the lines touched since
    for what, lines in events:
        count = 0
        for line in lines:
            if what == "write":
                since_store.pop(line, None)
                since_store[line] = set()
            for dirty, touched in list(since_store.items()):
                touched.add(line)
                if len(touched) > capacity or len(since_store) > room:
                    count += bool(since_store.pop(dirty))
        written += [4 * count] * (what != "copy")
    return written


_ARRAYS = st.sampled_from([range(0, 100), range(100, 400), range(400, 600), range(600, 630)])


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(["read", "write", "write", "copy"]), _ARRAYS), max_size=4), _ARRAYS)
def test_dirty_sectors_are_carried_from_launch_to_launch(tmp_path_factory, earlier, last):
    events = [*earlier, ("write", last)]
    profile = jm.profile(application(tmp_path_factory.mktemp("application"), events))
    for capacity, room in [(128, 128), (256, 256), (8192, 64), (8192, 8192)]:
        found = jm.cache(profile, with_l2(capacity, room / capacity), warm=True).dram_write_sectors
        # The model rounds off the corner where the dirty sectors just fill their room, by up to 9% of it.
        assert found.tolist() == pytest.approx(written_sectors(events, capacity, room), abs=0.1 * 4 * min(room, 256))


def test_every_store_reaches_dram_or_is_still_in_l2(tmp_path):
    arrays = [range(3000 * number, 3000 * (number + 1)) for number in range(4)]  # each is sampled
    profile = jm.profile(application(tmp_path, [("write", lines) for lines in arrays]))
    for capacity in (512, 4096, 2**16):
        written = jm.predict(profile, with_l2(capacity, 0.5), warm=True).dram_write_sectors
        assert written.sum() == pytest.approx(4 * max(12_000 - capacity / 2, 0), abs=50)


def test_launches_that_store_more_than_may_be_dirty_write_it_all_back(shared):
    profile, gpu = jm.profile([shared / "corpus/traces/lattice_boltzmann"] * 6), jm.gpu("h200")
    warm, cold = (jm.predict(profile, gpu, warm=warm) for warm in (True, False))
    assert warm.dram_write_sectors[0] == pytest.approx(float(cold.dram_write_sectors[0]), rel=1e-3)
    np.testing.assert_allclose(warm.dram_write_sectors[1:], warm.global_store_sectors[1:], rtol=0.01)


def test_choosing_launches_does_not_change_their_warm_predictions(tmp_path):
    events = [("write", range(64)), ("copy", range(64, 96)), ("read", range(200, 232)), ("read", range(128))]
    listed = application(tmp_path, events)
    whole = jm.predict(listed, with_l2(1024), warm=True)
    chosen = jm.predict(jm.profile(listed, launches=4), with_l2(1024), warm=True)
    assert (chosen.cycles.tolist(), chosen.dram_read_sectors.tolist()) == ([whole.cycles[-1]], [4 * 32])
    (row,) = run("predict", listed, "--gpu", "v100", "--warm", "--launches", 4, "--json").json["kernels"]
    assert row["dram_read_sectors"] == 4 * 32

    (tmp_path / "kernel-1.traceg").write_text((tmp_path / "kernel-1.traceg").read_text()[:-99])
    assert run("predict", listed, "--gpu", "h100", "--launches", 4).err == ""  # a cold run does not read it
    assert "lacks an earlier launch" in run("predict", listed, "--gpu", "v100", "--launches", 4, "--warm").err


def test_kernels_that_were_traced_one_by_one_share_nothing(tmp_path):
    def traced():  # as the tracer gives it, at the addresses that it always uses
        return replace(jm.open_traces(write_kernel(tmp_path, read_lines(range(64))))[0], application="")

    def reads(traces):
        return jm.cache(traces, with_l2(1024), warm=True).dram_read_sectors.tolist()

    one, other = traced(), traced()
    folders = [jm.convert(one, tmp_path / "one"), jm.convert(other, tmp_path / "other")]
    assert reads([one, other]) == reads(folders) == reads(jm.convert([one, other], tmp_path / "both")) == [256, 256]
    assert reads([one, one]) == reads([folders[0]] * 2) == reads(jm.convert([one, one], tmp_path / "both")) == [256, 0]


def test_blocks_that_were_not_traced_fill_l2_too(tmp_path):
    whole = write_kernel(tmp_path, lambda block, _: read_lines(range(16 * block, 16 * block + 16)), blocks=64)
    text = whole.read_text()
    whole.write_text(text[: text.index("thread block = 8,")])
    profile = jm.profile([whole, whole], partial=True)
    for lines, missed in [(512, 4096), (2048, 0)]:
        assert jm.predict(profile, with_l2(lines), warm=True).dram_read_sectors[1] == pytest.approx(missed, abs=1)
