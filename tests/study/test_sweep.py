import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import toy_model
from hypothesis import given
from hypothesis import strategies as st

import jaxmodel as jm
from jaxmodel.model.interval import MEASURED_RANGES
from jaxmodel.study.explore import evaluate, results
from jaxmodel.study.explore import sweep as sweeps

pytestmark = pytest.mark.usefixtures("toy")

GPU = jm.gpu("h100")
GRID = {"sms": "8:256:8", "dram.bandwidth": "1TB/s,2TB/s,4TB/s"}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sweeps, "CHUNK_PAIRS", 16)
    monkeypatch.setitem(evaluate.TILE_PAIRS, "cpu", 8)
    monkeypatch.setattr(sweeps, "GROUP_ROWS", 20)


def expected_seconds(mix, table):
    """[designs, kernels]"""
    return np.array([toy_model.seconds(mix, jm.apply_design(GPU, table, row)) for row in range(len(table))])


@pytest.mark.parametrize("tiling", [{}, {"LARGE_PAIRS": 1}, {"TILE_KERNELS": 1}])
def test_rows_hold_each_designs_time_area_and_bottleneck(mix, monkeypatch, tiling):
    for name, value in tiling.items():
        monkeypatch.setattr(evaluate, name, value)
    table = jm.sweep(mix, GPU, GRID, model="toy")
    assert table.column_names[:4] == ["sms", "dram.bandwidth", "cycles", "seconds"]
    seconds = expected_seconds(mix, table).sum(1)
    np.testing.assert_allclose(table["seconds"], seconds, rtol=1e-6)
    np.testing.assert_allclose(table["speedup"], toy_model.seconds(mix, GPU).sum() / seconds, rtol=1e-6)
    assert table["area"][5].as_py() == pytest.approx(jm.area(GPU.set({"sms": 16, "dram.bandwidth": 4e12})))
    assert (table["bottleneck"][0].as_py(), table["bottleneck"][-3].as_py()) == ("sms", "dram.bandwidth")


def test_warm_reaches_the_model(mix):
    seconds = jm.sweep(mix, GPU, {"sms": "x1"}, model="toy", warm=True)["seconds"][0].as_py()
    assert seconds == pytest.approx(toy_model.seconds(mix, GPU.set({"launch.latency": 0})).sum())


def test_weights_and_the_geometric_mean(mix):
    weighted = jm.sweep(mix, GPU, GRID, model="toy", weights={"saxpy": 3})
    seconds = expected_seconds(mix, weighted)
    np.testing.assert_allclose(weighted["seconds"], seconds.sum(1), rtol=1e-6)
    np.testing.assert_allclose(weighted["weighted_seconds"], seconds @ [1, 3], rtol=1e-6)
    speedups = toy_model.seconds(mix, GPU) / seconds
    mean = jm.sweep(mix, GPU, GRID, model="toy", weights=[1, 3], geomean=True)
    np.testing.assert_allclose(mean["speedup"], (speedups[:, 0] * speedups[:, 1] ** 3) ** 0.25, rtol=1e-5)


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, np.nan], {"(": 1}, {"absent": 1}])
def test_bad_weights(mix, weights):
    with pytest.raises(jm.InputError, match="weight"):
        jm.sweep(mix, GPU, GRID, model="toy", weights=weights)


def test_a_design_that_cannot_launch_is_marked_and_has_no_time(mix):
    whole = jm.sweep(mix, GPU, {"sm.max_warps": [16, 64]}, model="toy").to_pydict()
    assert whole["cannot_launch"] == ["sm.max_warps", None]
    assert all(whole[name][0] is None and whole[name][1] for name in ("cycles", "seconds", "speedup", "bottleneck"))
    split = jm.sweep(mix, GPU, {"sm.max_warps": [16, 64]}, model="toy", per_kernel=True).to_pydict()
    assert split["kernel"] == [0, 1, 0, 1]
    assert split["cannot_launch"] == ["sm.max_warps", None, None, None]
    assert split["seconds"][2:] == pytest.approx(toy_model.seconds(mix, GPU))
    with pytest.raises(jm.InputError, match="no front"):
        jm.sweep(mix, GPU, {"sm.max_warps": [16]}, model="toy", pareto=True)


@given(st.lists(st.tuples(st.integers(1, 6), st.none() | st.integers(1, 6)), min_size=1))
def test_the_front_is_what_nothing_beats(points):
    areas, times = zip(*points, strict=True)
    front = results.pareto_front(pa.table({"area": np.float64(areas), "seconds": pa.array(times, pa.float64())}))
    timed = {point for point in points if point[1]}
    unbeaten = [p for p in timed if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in timed)]
    assert list(zip(*front.to_pydict().values(), strict=True)) == sorted(unbeaten)


@pytest.mark.parametrize("levels", [4, 1000])
def test_the_front_of_three_figures_is_what_nothing_beats(levels):
    points = np.random.default_rng(levels).integers(levels, size=(1500, 3)).astype(float)
    points[:, 2] += 2 * levels - points[:, :2].sum(axis=1)  # a trade-off, so that the front is long
    distinct = np.unique(points, axis=0)
    unbeaten = distinct[(distinct[:, None] >= distinct).all(axis=2).sum(axis=1) == 1]
    table = pa.table(dict(zip(("area", "joules", "seconds"), points.T, strict=True)))
    front = results.pareto_front(table, ("area", "energy", "time"))
    assert len(unbeaten) > 10 and np.array([*front.to_pydict().values()]).T.tolist() == unbeaten.tolist()


def test_budgets_and_derived_keys_shape_the_rows(mix):
    vary, derive = {"sms": range(16, 257, 16)}, {"dram.bandwidth": lambda gpu: gpu["sms"] * 2e10}
    every = jm.sweep(mix, GPU, vary, derive=derive, model="toy", breakdown=True).to_pylist()
    assert [row["dram.bandwidth"] for row in every] == [sms * 2e10 for sms in vary["sms"]]
    for row in every:
        assert sum(joules for name, joules in row.items() if name.startswith("joules.")) == pytest.approx(row["joules"])
    for budget in {"max_area": every[4]["area"]}, {"max_power": every[4]["watts"] + 0.01}:
        assert jm.sweep(mix, GPU, vary, derive=derive, model="toy", **budget)["sms"].to_pylist() == [16, 32, 48, 64, 80]
    with pytest.raises(jm.InputError, match="no design is within"):
        jm.sweep(mix, GPU, vary, model="toy", max_power=1)


def test_a_sweep_says_which_designs_are_starved_or_far(mix, caplog):
    """The first kernel has 100 blocks, of which an SM holds 2."""
    jm.sweep(mix.take([0]), GPU, {"sms": [16, 50]}, model="toy")
    assert "starved" not in caplog.text and "far from" not in caplog.text
    table = jm.sweep(mix.take([0]), GPU, {"sms": [16, 50, 51, 4 * MEASURED_RANGES["sms"][1]]}, model="toy")
    assert table["starved"].to_pylist() == [0, 0, 1, 1] and table["distance"].to_pylist() == [0, 0, 0, 2]
    assert "2 of 4 designs are starved of blocks" in caplog.text
    assert "1 of 4 designs are far from every card that was measured: up to 2.0 octaves beyond them" in caplog.text


def test_the_front_does_not_depend_on_chunks(mix, small_chunks):
    front = jm.sweep(mix, GPU, GRID, model="toy", pareto=True)
    assert front == results.pareto_front(jm.sweep(mix, GPU, GRID, model="toy"))
    split = jm.sweep(mix, GPU, GRID, model="toy", pareto=True, per_kernel=True)
    np.testing.assert_allclose(split["seconds"].to_numpy().reshape(-1, 2).sum(1), front["seconds"], rtol=1e-6)


def test_files_hold_the_rows_and_serve_as_lists(mix, tmp_path, small_chunks):
    vary = GRID | {"sm.max_warps": "16,64", "sm.scheduler": "lrr"}
    table = jm.sweep(mix, GPU, vary, model="toy")
    for name in ("out.parquet", "out.CSV"):
        digest = jm.write_sweep(mix, GPU, vary, tmp_path / name, model="toy")
        assert (digest.rows, digest.refused, digest.overview) == (192, 96, table)
        assert jm.sweep(mix, GPU, tmp_path / name, model="toy") == table
    assert pq.read_table(tmp_path / "out.parquet").equals(table, check_metadata=True)
    assert table.schema.metadata == {b"format": b"1"}
    text = pyarrow.csv.read_csv(tmp_path / "out.CSV")
    np.testing.assert_allclose(text["seconds"], table["seconds"], rtol=2e-7)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.CSV", "out.parquet"]


def test_a_label_stays_text_in_a_spreadsheet(mix, tmp_path):
    jm.write_sweep(mix, GPU, pa.table({"label": ["=1+1"], "sms": [4]}), tmp_path / "out.csv", model="toy")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith('"\'=1+1",4,')


def interrupt(mix, path):
    def stop_halfway(done, total):
        if done >= total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jm.write_sweep(mix, GPU, GRID, path, model="toy", progress=stop_halfway)


def test_a_second_run_leaves_the_first_alone(mix, tmp_path, small_chunks):
    path, refusals = tmp_path / "out.parquet", []

    def intrude(done, total):
        with pytest.raises(jm.InputError, match="another run is writing it") as refusal:
            jm.write_sweep(mix, GPU, {"sms": [8]}, path, model="toy")
        refusals.append(refusal)

    jm.write_sweep(mix, GPU, GRID, path, model="toy", progress=intrude)
    assert len(refusals) > 1 and pq.read_table(path) == jm.sweep(mix, GPU, GRID, model="toy")
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_sweep_goes_on(mix, tmp_path, small_chunks):
    (path := tmp_path / "out.parquet").write_text("earlier")
    interrupt(mix, path)
    assert path.read_text() == "earlier"
    cut, flipped, *_ = tmp_path.glob(".*/*.npz")
    cut.write_bytes(cut.read_bytes()[:300])
    flipped.write_bytes(flipped.read_bytes().replace(np.float32(0.5).tobytes(), np.float32(0.25).tobytes()))
    assert jm.write_sweep(mix, GPU, GRID, path, model="toy").restored == 48 - 2 * 8
    assert pq.read_table(path) == jm.sweep(mix, GPU, GRID, model="toy")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("change", ["gpu", "kernels", "weights", "designs"])
def test_a_changed_sweep_starts_afresh(mix, tmp_path, small_chunks, change):
    interrupt(mix, tmp_path / "out.csv")
    digest = jm.write_sweep(
        mix.take([1, 0]) if change == "kernels" else mix,
        GPU.set({"clock": "1GHz"}) if change == "gpu" else GPU,
        GRID | {"sms": "9:256:8"} if change == "designs" else GRID,
        tmp_path / "out.csv",
        weights=[1, 2] if change == "weights" else None,
        model="toy",
    )
    assert digest.restored == 0


def test_a_large_sweep_keeps_few_rows_in_memory(mix, tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(results, "OVERVIEW_ROWS", 20)
    digest = jm.write_sweep(mix, GPU, GRID, tmp_path / "out.parquet", model="toy")
    assert 5 < len(digest.overview) < 40
    assert results.pareto_front(digest.for_plot()) == results.pareto_front(pq.read_table(tmp_path / "out.parquet"))
