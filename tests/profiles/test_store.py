import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from kernels import access, numbered, random_blocks, strided
from trace_text import HEAP, Kernel, header, save

import jaxmodel as jm
from jaxmodel.disk_cache import Shelf
from jaxmodel.profiles import cache as store
from jaxmodel.profiles.pipeline import workers
from jaxmodel.profiles.pipeline.chunk_pass import one_pass
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.pipeline.workers import process_pool
from jaxmodel.profiles.reuse.anchors import Fidelity


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMODEL_CACHE", str(tmp_path / "cache"))
    blocks = random_blocks(3)
    return save(tmp_path, Kernel((len(blocks), 1, 1), blocks).grouped())


def entries(trace):
    return sorted((trace.parent / "cache/profiles").iterdir())


def assert_same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one.arrays, other.arrays)


def test_the_cache_goes_by_content(trace, monkeypatch):
    first = jm.profile(trace)
    copy = save(trace.parent, trace.read_text(), "elsewhere/kernel-7.traceg")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "build", None)
        assert_same(first, jm.profile(copy))
    copy.write_text(copy.read_text().replace("-nregs = 16", "-nregs = 24"))
    assert jm.profile(copy).arrays.grid.registers == 24


@pytest.mark.parametrize("warm", [False, True])
def test_many_launches_are_predicted_while_packed_as_they_are_unpacked(warm):
    few = jm.profile(["example:saxpy/kernel-1.traceg.xz", "example:bfs_frontier", "example:gemm_tiled"], warm=warm)
    chosen = np.random.default_rng(0).integers(0, 3, 600)
    many, gpu = few.take(chosen), jm.gpu("h100").set({"sms": np.linspace(8, 200, 600).round()})
    packed = jm.predict(many, gpu, warm=warm)
    assert many.is_packed
    jax.tree.map(np.testing.assert_array_equal, many.arrays, jm.Profile(few.arrays, few.kernels).take(chosen).arrays)
    assert not many.is_packed
    jax.tree.map(np.testing.assert_array_equal, packed, jm.predict(many, gpu, warm=warm))


def test_arrays_of_another_shape_are_refused():
    profile = jax.tree.map(lambda leaf: leaf[..., :1], jm.profile("example:saxpy"))
    with pytest.raises(ValueError, match="shape ends in"):
        jm.predict(profile, "h100")


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + b"?!" + b[101:]])
def test_a_damaged_entry_is_built_again(trace, damage):
    first = jm.profile(trace)
    (entry,) = entries(trace)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert_same(first, jm.profile(trace))
    assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(trace, monkeypatch):
    first = jm.profile(trace)
    monkeypatch.setenv("JAXMODEL_CACHE", str(trace))  # a file, so that not even root can write under it
    assert_same(first, jm.profile(trace))


def test_the_entries_used_longest_ago_go_first(trace, monkeypatch):
    jm.profile(trace)
    (old,) = entries(trace)
    os.utime(old, (0, 0))
    monkeypatch.setattr(store, "PROFILES", Shelf("profiles", old.stat().st_size * 3 // 2))
    jm.profile(save(trace.parent, trace.read_text().replace("-nregs = 16", "-nregs = 24"), "b/kernel-1.traceg"))
    assert len(entries(trace)) == 1 and not old.exists()


def test_two_runs_share_a_cache_and_workers_agree_with_one_process(trace):
    examples = ["example:saxpy", "example:gemm_tiled", "example:bfs_frontier", "example:transpose_tiled"]
    script = f"import jaxmodel as jm; jm.profile({examples})"
    runs = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(entries(trace)) == len(examples)
    shared = jm.profile(examples[2])
    for entry in entries(trace):
        entry.unlink()
    assert_same(shared, jm.profile(examples[2]))


def test_a_worker_that_grows_is_not_taken_for_leaking():
    grow = "import os, time; os.held = bytes([1]) * 320_000_000; time.sleep(1.1)"  # loky looks once a second
    with process_pool(1) as pool:
        first = pool.submit(os.getpid).result()
        pool.submit(exec, grow).result()
        assert pool.submit(os.getpid).result() == first


def test_a_raw_trace_and_its_grouped_twin_agree(tmp_path):
    kernel = Kernel((len(blocks := random_blocks(8)), 1, 1), blocks)
    assert_same(jm.profile(save(tmp_path, kernel.grouped())), jm.profile(save(tmp_path, kernel.raw(), "k.trace")))


def test_a_kernel_with_no_instruction_costs_its_launch(tmp_path):
    profile = jm.profile(save(tmp_path, header() + "#BEGIN_TB\nthread block = 0,0,0\nwarp = 0\ninsts = 0\n#END_TB\n"))
    assert profile.kernels[0].warp_instructions == 0
    assert jm.predict(profile, jm.gpu("h200")).cycles[0] == pytest.approx(jm.gpu("h200")["launch.latency"], abs=2)


def test_a_repeat_on_other_arrays_shares_a_profile_but_not_a_warm_l2(tmp_path):
    def launch(number, start):
        warp = numbered([access("LDG.E", strided(start + 128 * i), 4, 2) for i in range(8)])
        save(tmp_path, Kernel((1, 1, 1), [[warp]]).grouped(), f"kernel-{number}.traceg")

    for number, start in enumerate([HEAP, HEAP + (1 << 20), HEAP], 1):
        launch(number, start)
    profile = jm.profile(tmp_path)
    cold, warm = (jm.predict(profile, jm.gpu("h200"), warm=warm).dram_read_sectors for warm in (False, True))
    np.testing.assert_allclose([cold, warm], [[32, 32, 32], [32, 32, 0]], atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_moving_a_kernel_s_arrays_keeps_its_lines_and_their_reuse(tmp_path, seed):
    blocks = random_blocks(seed)
    (trace,) = jm.open_traces(save(tmp_path, Kernel((len(blocks), 1, 1), blocks).grouped()))
    moved, still = build(trace, Fidelity()), one_pass(trace, Fidelity(), trace.chunks())
    jax.tree.map(np.testing.assert_allclose, moved.arrays.reuse, still.arrays.reuse)
    if len(still.touches.line) and still.touches.weight.max() == 1:
        np.testing.assert_array_equal(moved.touches.line, still.touches.line)
