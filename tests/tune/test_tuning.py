"""`tune`, on kernels whose best variant and whose faults are known."""

import csv
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command_line import run

import jaxmodel as jm
from jaxmodel.profiles.lattice.strides import lattice_of

pytest.importorskip("llvmlite")
from jaxmodel.study.tune import trial, workers

SCALE = """
template <int EACH> __global__ void scale(const float* x, float* y, int n) {
  static_assert(EACH != 3, "=not three");
  for (int k = 0; k < EACH - (FAULT == 1); k++) {
    int i = (blockIdx.x * EACH + k) * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * (FAULT == 2 ? 2.1f : FAULT == 3 ? 2.000001f : 2.0f);
  }
}
"""
# By MODE: a product, whose blocks share rows and columns; a stencil that is out of alignment; a gather; a triangle.
GRIDS = """
__global__ void kernel(const float* a, const int* index, float* out, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < (MODE == 3 ? blockIdx.y : 32); k++)
    sum += MODE == 0 ? a[y * n + 8 * k] * a[k * n + x]
         : MODE == 2 ? a[index[y * n + x] + k] : a[(y + k / 6) * (n + 5) + x + k % 6];
  out[y * n + x] = sum;
}
"""


def test_the_command_ranks_and_marks(tmp_path):
    arguments = ["--arg", "random:float32:512x512", "--arg", "zeros:float32:512x512", "--arg", "32*SIDE"]
    launch = ["--kernel", "transpose<float>", "--grid", "SIDE,512/32", "--block", "32,ROWS", *arguments]
    parameters = ["--param", "PAD=0,1", "ROWS=8,64", "SIDE=16", "--restrict", "ROWS == 8 or PAD"]
    result = run("tune", "example:transpose.cu", *launch, *parameters, "--gpu", "a100", "-o", tmp_path / "t.csv")
    assert result.code == 0, result.err
    plain, padded, large = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert list(plain)[:7] == ["PAD", "ROWS", "SIDE", "seconds", "registers", "bottleneck", "cannot_launch"]
    assert (plain["rank"], padded["rank"], large["rank"], large["seconds"]) == ("2", "1", "", "")
    assert "allows 1024 threads" in large["cannot_launch"] and "1 cannot launch, such as PAD=1 ROWS=64" in result.out
    arrays = ["zeros:float32:512x512"] * 2
    whole = jm.trace("example:transpose.cu", "transpose<float>", (16, 16), (32, 8), [*arrays, 512], gpu="a100")
    assert float(plain["seconds"]) == pytest.approx(float(jm.predict(whole, "a100").seconds[0]), rel=0.02)
    assert int(plain["registers"]) == whole.launch.registers


def test_wrong_results_are_found_in_a_grid_that_is_only_sampled():
    n = 1 << 22
    listed = [(2, 0, 0), (3, 0, 0), (2, 1, 0), (2, 2, 0), (2, 3, 0), (2, 0, 1), (4, 0, 0)]
    x, y = np.random.default_rng(0).random(n, np.float32), np.zeros(n, np.float32)
    with ThreadPoolExecutor(1) as executor:
        table = jm.tune(
            SCALE,
            "scale<EACH>",
            f"{n}//(EACH*64) - SHORT",
            64,
            [x, y, n],
            variants=[dict(zip(("EACH", "FAULT", "SHORT"), row, strict=True)) for row in listed],
            executor=executor,
        )
    assert [bool(text) for text in table["wrong_result"].to_pylist()] == [0, 0, 1, 1, 0, 1, 0]
    assert [bool(rank) for rank in table["rank"].to_pylist()] == [1, 0, 0, 0, 1, 0, 1]
    assert "not three" in table["cannot_launch"][1].as_py()
    assert table["wrong_result"][5].as_py().startswith(f"argument 2 has 0.0 at index {n - 128:,}, not ")
    assert not y.any()


def test_a_kernel_that_adds_to_far_apart_elements_is_not_taken_for_wrong():
    source = "__global__ void k(int* x) { x[threadIdx.x * gridDim.x + blockIdx.x] += STEP / STEP; }"
    table = jm.tune(source, None, 4096, 32, ["ones:int32:131072"], params={"STEP": [1, 2]})
    assert table["wrong_result"].null_count == 2


def test_what_a_kernel_writes_to_a_surface_is_checked():
    source = "__global__ void k(cudaSurfaceObject_t s) { surf1Dwrite(int(blockDim.x), s, 0); }"
    table = jm.tune(source, None, 1, "B", ["texture:zeros:int32:4"], params={"B": [1, 2]})
    assert table["wrong_result"].to_pylist() == [None, "argument 1 has 2 at index 0, not 1"]


def test_a_variants_memory_is_freed_without_waiting_for_the_collector(monkeypatch):
    memories, prepare = weakref.WeakSet(), trial.prepare

    def watched(*arguments):
        assert not memories
        memories.add((ready := prepare(*arguments)).image.memory)
        return ready

    monkeypatch.setattr(trial, "prepare", watched)
    gc.disable()
    try:
        jm.tune("__global__ void k(int* x) { *x = 1; }", None, 1, "B", ["zeros:int32:1"], params={"B": [1, 2]})
    finally:
        gc.enable()


@pytest.mark.parametrize(("mode", "is_lattice"), [(0, True), (1, True), (2, False), (3, False)])
def test_a_few_blocks_stand_only_for_a_regular_grid_and_predict_it_as_all_do(monkeypatch, mode, is_lattice):
    n, seen, profile = 512, [], trial.packed_profile
    monkeypatch.setattr(trial.few_blocks, "RECORDED", 20_000)
    monkeypatch.setattr(trial, "packed_profile", lambda trace, *rest: seen.append(trace) or profile(trace, *rest))
    index = np.random.default_rng(0).integers(0, 64, n * n, np.int32)
    launch = (GRIDS, None, (n // 16, n // 16), (16, 16), ["ones:float32:300000", index, "zeros:float32:300000", n])
    gpu = jm.gpu("a100").set({"sms": 16, "l2.size": "512KiB"})
    (row,) = jm.tune(*launch, params={"MODE": [mode]}, gpu=gpu, check=False).to_pylist()
    assert seen[0].sampled == is_lattice == bool(lattice_of(seen[0]))
    if is_lattice:
        whole, few = (jm.predict(t, gpu) for t in (jm.trace(*launch, defines={"MODE": mode}, gpu=gpu), seen[0]))
        assert row["seconds"] == pytest.approx(float(whole.seconds[0]), rel=0.05)
        for name in ("dram_read_sectors", "l2_read_sectors", "dram_write_sectors"):
            assert float(getattr(few, name)[0]) == pytest.approx(float(getattr(whole, name)[0]), rel=0.15), name


def test_an_interrupted_run_goes_on_unless_a_header_has_changed(tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text('#include "k.h"\n__global__ void k(int* x) { x[threadIdx.x] = VALUE; }\n')
    (tmp_path / "k.h").write_text("#define VALUE 1\n")
    tried, outcome_of = [], workers.outcome_of
    monkeypatch.setattr(workers, "outcome_of", lambda call, rest: tried.append(call.block) or outcome_of(call, rest))

    def tune(stop_at=None):
        def progress(done, total):
            if done == stop_at:
                raise KeyboardInterrupt

        tried.clear()
        options = {"params": {"B": [32, 64, 96]}, "check": False, "output": tmp_path / "out.parquet"}
        return jm.tune(tmp_path / "k.cu", None, 1, "B", ["zeros:int32:96"], progress=progress, **options)

    for header, again in ((None, [[96]]), ("#define VALUE 2\n", [[32], [64], [96]])):
        with pytest.raises(KeyboardInterrupt):
            tune(stop_at=2)
        if header:
            (tmp_path / "k.h").write_text(header)
        assert tune()["seconds"].null_count == 0 and tried == again
    assert sorted(path.name for path in tmp_path.iterdir()) == ["k.cu", "k.h", "out.parquet"]


def test_worker_processes_give_what_one_process_does(monkeypatch):
    def tune():
        launch = (SCALE, "scale<2>", "4096/(2*B)", "B", ["random:float32:4096", "zeros:float32:4096", 4096])
        return jm.tune(*launch, params={"B": [64, 128], "FAULT": [0]})

    alone = tune()
    monkeypatch.setattr(workers, "_WORTH_WORKERS", 0)
    assert tune() == alone


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("#define TILE 8\n__global__ void k() {}", "defines TILE itself"),
        ("constexpr unsigned int TILE = 8;\n__global__ void k() {}", "declares TILE as a constant"),
        ("__global__ void k(int n) { n = TILE; }", "no variant runs; for TILE=1: k takes 1 arguments"),
    ],
)
def test_a_run_that_could_only_mislead_is_refused(source, cause):
    with pytest.raises(jm.InputError, match=cause):
        jm.tune(source, params={"TILE": [1]})


def test_long_blocks_fill_l2_even_if_few_of_them_can_be_copied(monkeypatch):
    """Each block reads its own 32 KiB twice. All of them together overflow L2, and 32 would not."""
    source = """__global__ void twice(const float* x, float* y) {
      float sum = 0;
      #pragma unroll 1
      for (int i = 0; i < 512; i++) sum += __ldcg(x + blockIdx.x * 8192 + i % 256 * 32 + threadIdx.x);
      y[blockIdx.x * 32 + threadIdx.x] = sum;
    }"""
    monkeypatch.setattr("jaxmodel.profiles.lattice.reuse._MOST_HASHED", 32 * 520)
    trace = jm.trace(source, "twice", 1024, 32, ["ones:float32:1024x8192", "zeros:float32:32768"], blocks=16)
    assert lattice_of(trace)
    found = [
        jm.predict(trace, jm.gpu("a100").set({"l2.size": size})).dram_read_sectors[0] for size in ("8MiB", "256MiB")
    ]
    assert found == pytest.approx([2 * 1024 * 1024, 1024 * 1024], rel=0.1)
