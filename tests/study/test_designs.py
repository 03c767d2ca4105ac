import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxmodel as jm
from jaxmodel.hardware.keys import KIB, MIB
from jaxmodel.study.explore.designs import designs

GPU = jm.gpu("h100")


def listed(vary, size=4, **options):
    chosen = designs(GPU, vary, **options)
    chunks = list(chosen.chunks(size))
    columns = {name: np.concatenate([chunk[name] for chunk in chunks]).tolist() for name in chunks[0]}
    assert {len(column) for column in columns.values()} == {chosen.total}
    return columns


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("sms", "1, 2,x2,", [1, 2, 264]),
        ("sms", "16:64:16", [16, 32, 48, 64]),
        ("sms", "1,4:9:2", [1, 4, 6, 8]),
        ("sms", "x0.125:x0.375:x0.125", [17, 33, 50]),
        ("sms", range(8, 25, 8), [8, 16, 24]),
        ("sms", (count for count in (3, 5)), [3, 5]),
        ("sms", (3, 5), [3, 5]),
        ("sms", np.array([3, 5]), [3, 5]),
        ("sms", 7, [7]),
        ("l2.size", "1MiB:8MiB:x2", [MIB, 2 * MIB, 4 * MIB, 8 * MIB]),
        ("dram.efficiency", "0.1:0.4:0.1", [0.1, 0.2, 0.3, 0.4]),
        ("clock", ["1GHz", 2e9], [1e9, 2e9]),
        ("sm.scheduler", "lrr,gto", [1, 0]),
    ],
)
def test_values(name, values, expected):
    assert listed({name: values}) == {name: expected}


def test_a_grid_crosses_axes_and_joined_keys_move_together():
    assert listed({"sms+l2.size": "x0.5,x1,x2", "L1.ways": "4,8"}) == {
        "sms": [66, 66, 132, 132, 264, 264],
        "l2.size": [size * MIB for size in (25, 25, 50, 50, 100, 100)],
        "l1.ways": [4, 8] * 3,
    }


def test_a_sample_is_even_buildable_and_seeded():
    vary = {"sms": "1:8", "l2.size": ("1MiB", "x1"), "clock": "1GHz:2GHz", "l1.ways": "2,64"}
    sample = listed(vary, samples=256)
    assert np.bincount(np.int64(sample["sms"])).tolist() == [0, *[32] * 8]
    assert sample["l1.ways"].count(2) == sample["l1.ways"].count(64) == 128
    assert all(MIB <= size <= 50 * MIB and size % (16 * KIB) == 0 for size in sample["l2.size"])
    assert np.histogram(sample["clock"], 16, (1e9, 2e9))[0].tolist() == [16] * 16
    assert sample == listed(vary, 1024, samples=256) != listed(vary, samples=256, seed=1)


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ({}, "nothing to vary"),
        ({"sm": "1"}, "nearest"),
        ({"sms": "1:8"}, "--samples"),
        ({"sms": "8:1:1"}, "low first"),
        ({"sms": "1:8:0"}, "never ends"),
        ({"sms": "1:8:x1"}, "never ends"),
        ({"sms": "1:2:0.5"}, "whole"),
        ({"sms": "0:8:4"}, "out of bounds"),
        ({"sms": []}, "no values"),
        ({"sms": "1:2:3:4"}, "low:high:step"),
        ({"clock": "1GHz:2GHz:1"}, "1,000,000,001 values.*--samples"),
        ({"clock": range(10**9, 10**10)}, "--samples"),
        ({"sms": "1", "l1.ways+SMS": "2"}, "twice"),
    ],
)
def test_bad_axes(vary, words):
    with pytest.raises(jm.InputError, match=words):
        designs(GPU, vary)


def test_an_endless_grid_is_refused_with_its_size():
    grid = designs(GPU, dict.fromkeys(("sms", "l1.ways", "l2.ways", "l1.latency"), "1:1000:1"))
    with pytest.raises(jm.InputError, match=r"1,000,000,000,000 designs.*--samples"):
        grid.require_feasible()
    with pytest.raises(jm.InputError, match="100,000 kernels"):
        designs(GPU, {"sms": "1:8"}, samples=10**6).require_feasible(kernels=10**5)
    grid.require_feasible(limit=10**12)


@pytest.mark.parametrize(
    "text",
    [
        "sms,l2.size\n66,26214400\n264,52428800\n",
        "\ufeffSMs; L2.Size\r\n66; 25 MiB\r\n;\r\n\r\n  \r\nx2;x1",
        'My designs\n\n"sms"\t"l2.size"\t\n66.0\t"25MiB"\t\n264\t50MB\t\n',
        "sms,l2.size,cycles,bottleneck,cannot_launch,format\r66,25MiB,1,clock,sms,1\r264,50MiB,2,,,1\r",
        'Clock\nID,SM count,L2 size (MiB),remarks\n#1,66,25,"half, or so"\n#2,264,50\n',
        'sms,l2.size\n# a comment\n66,"26,214,400"\n264,"52,428,800"\n',
        "```\nsms,l2.size\n-,MiB\n66,25\n264,50\n```\n",
        "sms;l2.size\nx0,5;26.214.400\n264;50,0 MiB\n",
        "| sms | l2.size |\n|---|---|\n| 66 | 25MiB |\n| 264 | 50MiB |\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "list.csv").write_bytes((text if encoding == "utf-8" else text.lstrip("\ufeff")).encode(encoding))
    assert listed(tmp_path / "list.csv", 1) == {"sms": [66, 264], "l2.size": [25 * MIB, 50 * MIB]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sms;dram.efficiency\n66;0,85\n", 0.85),
        ('sms,dram.latency\n66,"1,200"\n', 1200),
        ("sms,dram.latency\n66,683.125\n", 683.125),
        ("dram.efficiency;dram.latency\n0,5;1.200\n", 1200),
        ("sms;clock\n1;1,5GHz\n", 1.5e9),
        ("sms,MHz\n1,1410\n", 1.41e9),
        ("clock\n1410\n", 1.41e9),
    ],
)
def test_numbers_in_a_list(tmp_path, text, expected):
    (tmp_path / "list.csv").write_text(text)
    assert [*listed(tmp_path / "list.csv").values()][-1] == [expected]


def test_a_list_in_parquet_or_a_table(tmp_path):
    table = pa.table({"label": ["a", None], "sms": [1, 2], "sm.scheduler": ["lrr", "gto"]})
    pq.write_table(table, tmp_path / "list")
    assert listed(table) == listed(tmp_path / "list") == {"label": ["a", ""], "sms": [1, 2], "sm.scheduler": [1, 0]}
    pq.write_table(table.replace_schema_metadata({"format": "2"}), tmp_path / "list")
    with pytest.raises(jm.InputError, match="upgrade"):
        listed(tmp_path / "list")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no header"),
        (b"sms\n", "no designs"),
        (b"smz\n1\n", "nearest is 'sms'"),
        (b"sms,l2.sise\n1,2\n", r"nearest is 'l2\.size'"),
        (b"sms,bandwidth (TB/s)\n1,2\n", "unknown hardware key"),
        (b"sms\n1\n2\n0\n", "design 3: sms = 0"),
        (b"sms,l1.ways\n1,2\n3,\n", r"design 2 has no l1\.ways"),
        (b"sms,l1.ways\n1,2,3\n", "line 2: more cells"),
        (b"sms,sms\n1,2\n", "two columns"),
        (b"sms;l1.latency\n1;33,125\n", "design 1: '33,125' may have a decimal mark"),
        (b"sms,format\n1,2\n", "upgrade"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
        (b"PAR1 cut short", "Parquet"),
    ],
)
def test_a_bad_list_gets_one_line(tmp_path, content, words):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(jm.InputError, match=f"list.csv[:,] .*{words}"):
        designs(GPU, tmp_path / "list.csv")
