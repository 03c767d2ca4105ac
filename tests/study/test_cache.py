import json

import numpy as np
import pytest
from command_line import run
from kernels_by_hand import compute, load, read_lines, store, write_kernel
from trace_text import FULL, SHARED_BASE, Step

import jaxmodel as jm
from jaxmodel.study.caches.curves import knees
from jaxmodel.study.caches.figures import FIGURES

KIB = 1024


@pytest.fixture(scope="module")
def gpu():
    """Fully associative caches: 64 KiB of L1, and one partition of L2 that fetches single sectors."""
    plain = {"l1.scatter": 0, "l2.scatter": 0, "l1.usable": 1, "l2.partitions": 1, "dram.fetch": 32}
    return jm.gpu("v100").set(plain | {"l1.size": "64KiB", "l2.size": "1MiB"})


def analyse(folder, gpu, program, **options):
    return jm.cache(write_kernel(folder, program, **options), gpu).kernels[0]


def test_counts_and_rates_of_each_kind_of_access(tmp_path, gpu):
    program = [*read_lines([0, 1, 0, 0]), store(0), store(1024, stride=32), load(128, opcode="ATOMG.E.ADD", pc=0x400)]
    kernel = analyse(tmp_path, gpu, program)
    expected = {
        "global_load_requests": 4,
        "global_load_sectors": 16,
        "global_store_requests": 2,
        "global_store_sectors": 36,
        "atomic_requests": 1,
        "atomic_sectors": 4,
        "load_sectors_per_request": 4,
        "store_sectors_per_request": 18,
        "l1_load_hit_rate": 8 / 16,
        "l1_store_hit_rate": 4 / 36,
        "l1_atomic_hit_rate": 0,
        "l1_local_hit_rate": None,
        "l1_hit_rate": 12 / 56,
        "l2_read_sectors": 8,
        "l2_write_sectors": 36,
        "l2_load_hit_rate": 0,
        "l2_store_hit_rate": 1,
        "l2_atomic_hit_rate": 1,
        "l2_hit_rate": 40 / 48,
        "dram_read_sectors": 8,
        "footprint": 40 * 32,
        "l1_size": 64 * KIB,
    }
    assert {name: kernel[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_cyclic_sweep_has_one_knee_at_its_working_set(tmp_path, gpu):
    kernel = analyse(tmp_path, gpu, read_lines([*range(128)] * 4))
    l1 = kernel["l1"]
    assert l1["knees"] == [pytest.approx({"size": 16 * KIB, "before": 1, "after": 0.25}, abs=1e-3)]
    assert l1["miss_ratio"] == pytest.approx([1 if size < 16 * KIB else 0.25 for size in l1["sizes"]], abs=1e-3)
    assert (l1["missed_sectors"][0], l1["missed_sectors"][-1]) == (2048, 512)
    # Every reuse has distance 127.
    assert l1["reuse"] == pytest.approx([0.75 * (edge == 128) for edge in l1["distances"]], abs=1e-3)
    assert l1["first_touch"] == pytest.approx(0.25)


def test_l2_sees_what_l1_lets_through(tmp_path, gpu):
    fits = analyse(tmp_path / "a", gpu, read_lines([*range(256)] * 2))
    assert (fits["l2_hit_rate"], fits["l2"]["knees"]) == (0, [])
    spills = analyse(tmp_path / "b", gpu, read_lines([*range(1024)] * 2))
    assert (spills["l1_hit_rate"], spills["l2_hit_rate"]) == pytest.approx((0, 0.5), abs=1e-3)
    assert [knee["size"] for knee in spills["l2"]["knees"]] == [128 * KIB]


def test_two_working_sets_give_two_knees_and_a_flat_curve_none():
    sizes = 2 ** np.arange(10, 20, 0.25)
    curve = np.interp(np.log2(sizes), [12, 12.5, 16, 16.5], [0.9, 0.5, 0.49, 0.1])
    assert [round(np.log2(knee.size), 2) for knee in knees(sizes, curve)] == [12.5, 16.5]
    assert knees(sizes, np.full(len(sizes), 0.3)) == knees(sizes, np.full(len(sizes), np.nan)) == []


def test_curves_pass_through_the_gpus_own_figures_and_agree_with_predict():
    profile = jm.profile(["example:bfs_frontier", "example:gemm_tiled"])
    gpu = jm.gpu("v100").set({"l2.size": "256KiB", "shared.carveout": "96KiB"})
    analysis, prediction = jm.cache(profile, gpu), jm.predict(profile, gpu)
    for level, size, name in ((analysis.l1, 32 * KIB, "l1_hit_rate"), (analysis.l2, 256 * KIB, "l2_hit_rate")):
        assert analysis.figures[name] == pytest.approx(np.asarray(getattr(prediction, name)), abs=1e-4)
        assert 1 - level.miss_ratio[:, level.sizes == size][:, 0] == pytest.approx(analysis.figures[name], abs=1e-4)
        assert (np.diff(level.miss_ratio) < 2e-3).all()
        assert level.reuse.sum(axis=1) + level.first_touch == pytest.approx(1, abs=1e-4)


def test_instructions_are_ranked_by_traffic(tmp_path, gpu):
    column = Step(0x500, "LDS", FULL, (5,), (8,), tuple(SHARED_BASE + 128 * lane for lane in range(32)))
    program = [load(0, pc=0x100), compute(), load(0, pc=0x110), compute(), load(4096, stride=128, pc=0x120), column]
    rows = analyse(tmp_path, gpu, program, lineinfo=True)["instructions"]
    assert [(row["pc"], row["line"]) for row in rows] == [(0x120, 19), (0x100, 17), (0x500, 81), (0x110, 18)]
    assert [row["sectors_per_request"] for row in rows] == [32, 4, None, 4]
    assert [row["sector_use"] for row in rows] == [1 / 8, 1, None, 1]
    assert [row["l1_miss_rate"] for row in rows] == [1, 1, None, 0]
    assert [row["l2_miss_rate"] for row in rows] == [1, 1, None, None]
    assert [row["bank_conflicts"] for row in rows] == [None, None, 31, None]


def test_no_instruction_misses_more_than_it_reads(tmp_path, gpu):
    burst = [load(0, stride=0, to=2, pc=0x100), load(32, stride=0, to=4, pc=0x110), compute(sources=(2, 4))]
    assert max(row["l1_miss_rate"] for row in analyse(tmp_path, gpu, burst)["instructions"]) == 1


def test_short_blocks_overlap(tmp_path, gpu):
    """A block loads 64 lines and stores to them. Meanwhile 3 others store, and their successors load: 448 lines."""

    def program(block, _):
        addresses = [128 * (64 * block + line) for line in range(64)]
        return [*(load(address) for address in addresses[:-1]), *read_lines([64 * block + 63]), *map(store, addresses)]

    path = write_kernel(tmp_path, program, blocks=64)
    small, large = (gpu.set({"sms": 1, "sm.max_blocks": 4, "l1.size": size}) for size in ("32KiB", "64KiB"))
    assert jm.cache(path, small, exact=True).l1_store_hit_rate[0] < 0.1
    assert jm.cache(path, large, exact=True).l1_store_hit_rate[0] > 0.95


def test_untraced_blocks_scale_dram_reads_as_they_scale_loads(tmp_path, gpu):
    path = write_kernel(tmp_path, lambda block, _: read_lines(range(9 * block, 10 * block + 1)), blocks=4)
    path.write_text(path.read_text().replace("grid dim = (4,", "grid dim = (12,"))
    analysis = jm.cache(path, gpu, partial=True)
    assert analysis.dram_read_sectors[0] == analysis.global_load_sectors[0] == 3 * 40


@pytest.mark.parametrize("sms", [1, 3, 12])
def test_exact_uses_this_gpus_own_sms(tmp_path, gpu, sms):
    """Every block reads the same lines, so each SM misses on them once."""
    path = write_kernel(tmp_path, read_lines(range(8)), blocks=48)
    analysis = jm.cache(path, gpu.set({"sms": sms}), exact=True)
    assert (analysis.l2_read_sectors[0], analysis.dram_read_sectors[0]) == (32 * sms, 32)


def test_exact_needs_traces_of_a_size_that_fits(monkeypatch, gpu):
    with pytest.raises(jm.InputError, match="needs the traces"):
        jm.cache(jm.profile("example:saxpy"), gpu, exact=True)
    monkeypatch.setattr("jaxmodel.study.caches.analysis.MOST_EXACT_ACCESSES", 10)
    with pytest.raises(jm.InputError, match="too many for an exact analysis"):
        jm.cache("example:saxpy", gpu, exact=True)


def test_a_kernel_without_memory_accesses(tmp_path):
    path = write_kernel(tmp_path, [compute()])
    kernel = run("cache", path, "--json", "--plot", tmp_path / "none.png").json["kernels"][0]
    assert (kernel["l1_hit_rate"], kernel["footprint"], kernel["instructions"]) == (None, 0, [])
    assert run("cache", path).code == 0


def test_the_command(tmp_path):
    result = run("cache", "example:transpose_tiled", "--gpu", "a100", "--plot", tmp_path / "one.svg")
    assert all(text in result.out for text in ("l1tex__t_sector_hit_rate.pct", "bank conflicts", "first touch"))
    assert "miss ratio" in (tmp_path / "one.svg").read_text()
    several = run("cache", "example:saxpy", "example:gemm_tiled", "--top", 1, "--plot", tmp_path / "two.png")
    assert "saxpy" in several.out and "gemm_tiled" not in several.out
    found = run("cache", "example:saxpy", "--gpu", "a100", "--exact", "--json").json
    assert found["exact"] and set(found["nsight"]) == set(FIGURES) <= set(found["kernels"][0])
    assert found == json.loads(json.dumps(jm.cache("example:saxpy", jm.gpu("a100"), exact=True).to_dict()))


def test_a_kernel_that_cannot_launch_is_one_line():
    result = run("cache", "example:gemm_tiled", "--gpu", "a100", "--set", "sm.max_warps=16")
    assert result.code == 1 and "cannot launch" in result.err and len(result.err.splitlines()) == 1
