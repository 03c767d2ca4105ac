import pickle
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from trace_text import EXIT, Kernel, Step, chunks, random_kernel, save, steps

import jaxmodel as jm


def described(traces):
    return [
        (trace.launch, trace.sampled, trace.follows(traces[index - 1]), trace.copies, list(trace.chunks()))
        for index, trace in enumerate(traces)
    ]


@pytest.fixture
def stored(tmp_path):
    return jm.convert(save(tmp_path, random_kernel(1).grouped()), tmp_path / "stored")


def test_nothing_is_lost(tmp_path, tiny_buffers):
    kernels = [*map(random_kernel, range(6)), Kernel((1, 1, 1), [[[]]])]
    traces = jm.open_traces([save(tmp_path, kernel.grouped(cluster=2), str(n)) for n, kernel in enumerate(kernels)])
    traces[2] = replace(traces[2], sampled=True, application="other", copies=((1 << 47, 5), (0, 1)))
    calls = []
    folder = jm.convert(traces, tmp_path / "stored", progress=lambda *counts: calls.append(counts))
    again = pickle.loads(pickle.dumps(jm.open_traces(folder)))
    assert described(again) == described(traces)
    assert len({trace.digest() for trace in again}) == 7 and calls[-1] == (7, 7)


@pytest.mark.parametrize("name", ["example:gemm_tiled", "example:bfs_frontier"])
def test_it_is_at_most_twice_the_size_of_the_xz_text(tmp_path, name):
    folder = jm.convert(name, tmp_path / "stored")
    assert sum(file.stat().st_size for file in folder.iterdir()) < 2 * jm.open_traces(name)[0].size
    assert chunks(folder) == chunks(name)


def test_the_tables_join_by_their_keys(tmp_path, tiny_buffers):
    kernels = [random_kernel(5), random_kernel(6)]
    folder = jm.convert([save(tmp_path, k.grouped(), str(n)) for n, k in enumerate(kernels)], tmp_path / "stored")
    code, executed, addresses = (pq.read_table(folder / f"{name}.parquet") for name in ("code", "steps", "addresses"))
    joined = addresses.join(executed, ["launch", "step"]).join(
        code.select(["launch", "code", "opcode"]), ["launch", "code"]
    )
    rows = joined.sort_by([("launch", "ascending"), ("step", "ascending")]).to_pylist()
    expected = [(step.opcode, step.addresses[0]) for kernel in kernels for *_, step in kernel.steps() if step.addresses]
    assert [(row["opcode"], row["base"]) for row in rows] == expected


def test_only_an_earlier_conversion_is_replaced(stored, tmp_path):
    before = jm.open_traces(stored)[0].digest()
    other = save(tmp_path, random_kernel(2).grouped())
    assert chunks(jm.convert(other, stored)) == chunks(other)
    assert jm.open_traces(stored)[0].digest() != before
    with pytest.raises(jm.InputError, match="cut short"):
        jm.convert(save(tmp_path, random_kernel(2).grouped()[:-99], "cut"), stored)
    notes = save(stored, "mine", "notes.txt")
    for target in (stored, notes):
        with pytest.raises(jm.InputError, match="exists"):
            jm.convert(other, target)
    assert notes.read_text() == "mine" and chunks(stored) == chunks(other)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "kernel-1.traceg", "stored"]


def test_version_1_still_opens():
    """The folder holds what the first release wrote: never write it again."""
    folder = Path(__file__).parent / "version_1"
    load = Step(16, "LDG.E", 0b101, (1,), (2,), (4096, 8192))
    assert steps(folder) == [(block, 0, step) for block in range(2) for step in (load, EXIT)]
    assert [(trace.launch.grid, trace.copies) for trace in jm.open_traces(folder)] == [((2, 1, 1), ((4096, 64),))]


def test_a_newer_version_is_refused(stored):
    table = pq.read_table(stored / "launches.parquet")
    pq.write_table(table.replace_schema_metadata({"jaxmodel.traces.version": "3"}), stored / "launches.parquet")
    with pytest.raises(jm.InputError, match="version 3"):
        jm.open_traces(stored)


def test_a_missing_or_shortened_table_is_refused(stored):
    pq.write_table(pq.read_table(stored / "steps.parquet")[:-1], stored / "steps.parquet")
    with pytest.raises(jm.InputError, match="damaged"):
        chunks(stored)
    (stored / "code.parquet").unlink()
    with pytest.raises(jm.InputError, match=r"lacks code\.parquet"):
        chunks(stored)
