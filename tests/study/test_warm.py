"""An application of kernels that read, and copies that write, ranges of lines, against one LRU stack."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels_by_hand import read_lines, store, write_kernel
from trace_text import HEAP, save

import jaxmodel as jm

_RANGES = st.builds(lambda first, count: range(first, first + count), st.integers(0, 400), st.integers(1, 250))


def with_l2(lines):
    return jm.gpu("v100").set({"l2.size": 128 * lines, "l2.scatter": 0, "l2.partitions": 1, "dram.fetch": 32})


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
