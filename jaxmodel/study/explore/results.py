"""A sweep's rows: their columns, and the files that they stream to."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.model.energy import PARTS
from jaxmodel.model.occupancy import REFUSALS
from jaxmodel.model.prediction import bottleneck_names
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.pareto import FIGURES, TIME_AND_AREA, pareto_front
from jaxmodel.text import csv_text
from jaxmodel.traces.arrays import to_arrow

FORMAT = 1
FORMAT_KEY = "format"  # Parquet keeps the version in its metadata, and CSV in a last column
LABEL = "label"  # a column of a list of designs that is carried through
RESULT_COLUMNS = {
    *(name for names in FIGURES.values() for name in names),
    *("cycles", "speedup", "l1_hit_rate", "l2_hit_rate", "bottleneck", "starved", "distance", "cannot_launch"),
    *("kernel", "kernel_id", "kernel_name", "speedup_low", "speedup_high", "objective"),
    *(f"joules.{part}" for part in PARTS),
}
OVERVIEW_ROWS = 2**17


@dataclass
class Digest:
    """What `write_sweep` keeps in memory of the file that it wrote."""

    designs: int
    axes: tuple[str, ...]
    expected_rows: int
    figures: tuple[str, ...] = TIME_AND_AREA  # of the front
    rows: int = 0
    refused: int = 0  # rows that cannot launch
    restored: int = 0  # designs that an interrupted run had finished
    front: pa.Table | None = field(default=None, repr=False)  # unless the rows are by kernel
    _kept: list[pa.Table] = field(default_factory=list, repr=False)

    @property
    def overview(self) -> pa.Table:
        """All the rows or, of a large sweep, those of a random share of the designs."""
        return pa.concat_tables(self._kept)

    def for_plot(self) -> pa.Table:
        """The overview, with every design of the front."""
        thinned = self.front is not None and self.expected_rows > OVERVIEW_ROWS
        return pa.concat_tables([*self._kept, self.front] if thinned else self._kept)

    def see(self, table: pa.Table) -> pa.Table:
        kernels = (pc.max(table["kernel"]).as_py() or 0) + 1 if "kernel" in table.column_names else 1
        draws = np.random.default_rng(self.rows).random(len(table) // kernels)
        self._kept.append(table.filter(np.repeat(draws < OVERVIEW_ROWS / self.expected_rows, kernels)))
        self.rows += len(table)
        self.refused += table["seconds"].null_count
        if "kernel" not in table.column_names:
            so_far = table if self.front is None else pa.concat_tables([self.front, table])
            self.front = pareto_front(so_far, self.figures)
        return table


def rows(study: Study, designs: Columns, outputs: Columns, own: Columns) -> pa.Table:
    """A row for each design, or for each design and kernel. `own` is the outputs of the GPU as it is."""
    repeats = len(study.profile) if study.per_kernel else 1
    designs = {name: np.repeat(values, repeats) for name, values in designs.items()} if repeats > 1 else designs
    columns = {name: _key_column(name, values) for name, values in designs.items()}
    if study.per_kernel:
        kernel = np.tile(np.arange(repeats), len(outputs["cost"]))
        launches = [record.launch for record in study.profile.kernels]
        columns["kernel"] = to_arrow(kernel)
        columns["kernel_id"] = to_arrow(np.array([launch.id for launch in launches])[kernel])
        columns["kernel_name"] = _names(kernel, [launch.name for launch in launches])
    refusal = outputs["refusal"].ravel().astype(np.int8)
    columns |= {name: _floats(outputs[name]) for name in ("cycles", "seconds")}
    mean = "" if study.per_kernel else "geomean" if study.geomean else "weighted" * bool(np.any(study.weights != 1))
    if mean:
        columns[f"{mean}_seconds"] = _floats(outputs["cost"])
    timed = "seconds" if study.per_kernel else "cost"
    columns["speedup"] = _floats(own[timed] / outputs[timed])
    for name in ("l1_hit_rate", "l2_hit_rate"):
        columns[name] = _floats(np.where(refusal, np.nan, outputs[name].ravel()))
    columns["bottleneck"] = _names(np.where(refusal, -1, outputs["bottleneck"].ravel()), bottleneck_names())
    varied = study.gpu.set({name: values for name, values in designs.items() if name != LABEL})
    columns["area"] = _floats(np.broadcast_to(area(varied), refusal.shape))
    columns["cannot_launch"] = _names(refusal - 1, REFUSALS[1:])
    columns |= {"joules": _floats(outputs["joules"]), "watts": _floats(outputs["joules"] / outputs["seconds"])}
    if mean:
        columns[f"{mean}_joules"] = _floats(outputs["energy_cost"])
    columns |= {name: _floats(values) for name, values in outputs.items() if name.startswith("joules.")}
    columns["starved"] = _floats(outputs["is_starved" if study.per_kernel else "starved"])
    columns["distance"] = _floats(np.repeat(outputs["distance"], repeats).astype(float).round(3))
    return pa.Table.from_arrays(list(columns.values()), list(columns), metadata={FORMAT_KEY: str(FORMAT)})


def design_columns(table: pa.Table) -> Columns:
    """The designs of some rows."""
    columns = {}
    for name in table.column_names:
        if name in KEYS or name == LABEL:
            choices = KEYS[name].choices if name in KEYS else ()
            columns[name] = (pc.index_in(table[name], pa.array(choices)) if choices else table[name]).to_numpy()
    return columns


def require_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".pq", ".csv"):
        raise InputError(f"{path}: cannot tell the format; end the name in .parquet or .csv")


def write_tables(tables: Iterable[pa.Table], path: Path, suffix: str) -> None:
    """Stream at least one table to Parquet or CSV, by the suffix."""
    import pyarrow.csv
    import pyarrow.parquet

    is_csv = suffix.lower() == ".csv"
    stream = map(_for_csv, tables) if is_csv else iter(tables)
    first = next(stream)
    repetitive = [column.name for column in first.schema if not pa.types.is_floating(column.type)]
    with (
        (
            pyarrow.csv.CSVWriter(path, first.schema, write_options=pyarrow.csv.WriteOptions(quoting_header="none"))
            if is_csv
            else pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=repetitive)
        ) as writer,
        ThreadPoolExecutor(1) as beside,
    ):  # so that the next table is made while one is written
        writing = beside.submit(writer.write_table, first)
        for table in stream:
            writing.result()
            writing = beside.submit(writer.write_table, table)
        writing.result()


def _for_csv(table: pa.Table) -> pa.Table:
    for name in {LABEL, "kernel_name"}.intersection(table.column_names):
        encoded = table[name].combine_chunks().dictionary_encode()
        safe = pa.array(map(csv_text, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
        table = table.set_column(table.column_names.index(name), name, safe)
    for name in RESULT_COLUMNS.intersection(table.column_names) - {"area"}:
        if pa.types.is_floating(table[name].type):  # the model's floats have 32 bits: further digits are noise
            table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.float32()))
    return table.append_column(FORMAT_KEY, to_arrow(np.full(len(table), FORMAT)))


def _key_column(name: str, values: np.ndarray) -> pa.Array:
    if name == LABEL:
        return pa.array(values, pa.string())
    key = KEYS[name]
    if key.choices:
        return _names(values, key.choices)
    return to_arrow(values.astype(np.int64 if is_whole(key) else np.float64))


def _floats(values: np.ndarray) -> pa.Array:
    values = np.asarray(values, np.float64).ravel()
    return pa.array(values, from_pandas=True) if np.isnan(values).any() else to_arrow(values)  # NaN becomes null


def _names(indices: np.ndarray, names: Sequence[str]) -> pa.Array:
    """Null where the index is negative."""
    return pa.array(names, pa.string()).take(pa.array(indices.astype(np.int32), mask=indices < 0))
