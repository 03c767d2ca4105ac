import gzip

import pytest
from trace_text import one_warp, save

import jaxmodel as jm
from jaxmodel.traces import example_names


def kernel(folder, file, id, name="kernel"):
    text = one_warp("0000 ffffffff 0 EXIT 0 0 0", id=id, name=name).encode()
    return save(folder, gzip.compress(text) if file.endswith(".gz") else text, file)


def ids(paths, **options):
    return [trace.launch.id for trace in jm.open_traces(paths, **options)]


@pytest.fixture
def application(tmp_path):
    for number, name in enumerate(["_Z5saxpyfPKfPfi", "fill", "fill"], 1):
        kernel(tmp_path, f"kernel-{number}.traceg", number, name)
    lines = ["MemcpyHtoD,0x00000100,64", "kernel-2.traceg", "", "MemcpyDtoH,0x1,1", "MemcpyHtoD,0x200,8"]
    save(tmp_path, "\ufeff" + "\r\n".join([*lines, "kernel-1.traceg ", "kernel-3.traceg"]), "kernelslist.g")
    return tmp_path


def test_a_list_gives_the_order_and_the_copies(application):
    for path in (application, application / "kernelslist.g"):
        found = [(trace.launch.id, trace.copies, trace.application) for trace in jm.open_traces(path)]
        assert found == [(n, c, str(application)) for n, c in [(2, ((256, 64),)), (1, ((512, 8),)), (3, ())]]


def test_a_shortened_grouped_list_wins_over_the_raw_one(application):
    save(application, "kernel-1.trace\nkernel-2.trace\nkernel-3.trace\n", "kernelslist")
    save(application, "#kernel-1.traceg\nkernel-2.traceg\n", "kernelslist.g")
    assert ids(application) == [2]


def test_choosing_launches(application):
    assert ids(application, only="^fi") == [2, 3]
    assert ids(application, only=r"saxpy\(float") == ids(application, only="^_Z5") == [1]
    for launches in ("2-3", "2-", "3, 2", range(2, 4), [2, 3]):
        assert ids(application, launches=launches) == [2, 3]
    stored = jm.convert(application, application.parent / "stored", launches=3)
    assert jm.open_traces(stored)[0].copies == ((256, 64), (512, 8))
    for launches, absent in [("1,7", 7), ("2-9", 4), ("0-2", 0), ("1,5-", 5), ([3, 4], 4)]:
        with pytest.raises(jm.InputError, match=f"names launch {absent}, which the input lacks"):
            jm.open_traces(application, launches=launches)
    for options, cause in [({"only": "("}, "regular"), ({"launches": "a"}, "1-4"), ({"launches": 7}, "from 1 to 3")]:
        with pytest.raises(jm.InputError, match=cause):
            jm.open_traces(application, **options)


def test_listed_files_may_have_been_compressed_grouped_moved_or_deleted(tmp_path, caplog):
    for number, suffix in enumerate(["traceg.gz", "traceg", "traceg", "traceg"], 1):
        kernel(tmp_path, f"kernel-{number}.{suffix}", number)
    names = "kernel-1.traceg\nkernel-2.traceg.xz\nkernel-3.trace\n/gone/kernel-4.traceg\nkernel-5.traceg\n"
    assert ids(save(tmp_path, names, "kernelslist.g")) == [1, 2, 3, 4]
    assert ["1 of its 5 traces are missing" in message for message in caplog.messages] == [True]
    with pytest.raises(jm.InputError, match="none of the traces"):
        ids(save(tmp_path, "kernel-5.traceg\n", "kernelslist.g"))


def test_a_list_cut_inside_a_name_never_names_another_kernel(tmp_path, caplog):
    for number in (1, 16):
        kernel(tmp_path, f"kernel-{number}.traceg", number)
    assert ids(save(tmp_path, "kernel-1.traceg\nkernel-1", "kernelslist.g")) == [1]
    assert "1 of its 2 traces are missing" in caplog.text


def test_a_folder_counts_once_however_many_links_lead_to_it(tmp_path):
    kernel(tmp_path, "run/kernel-1.traceg", 1)
    (tmp_path / "latest").symlink_to("run")
    (tmp_path / "run/up").symlink_to("..")
    assert ids(tmp_path) == [1]


def test_each_context_is_an_application_and_raw_twins_count_once(tmp_path):
    for number, context in enumerate(["0xa", "0xb"], 1):
        for suffix in ("trace", "traceg"):
            kernel(tmp_path, f"kernel-{number}-ctx_{context}.{suffix}", number)
        save(tmp_path, f"kernel-{number}-ctx_{context}.trace\n", f"kernelslist_ctx_{context}")
    assert len({trace.application for trace in jm.open_traces(tmp_path)}) == 2
    save(tmp_path, "kernel-1-ctx_0xa.traceg\n", "kernelslist.g")
    assert [trace.source[-10:] for trace in jm.open_traces(tmp_path)] == ["0xa.traceg", "0xb.traceg"]


def test_folders_go_by_name_and_files_by_number(tmp_path):
    files = ["a/deep/kernel-9.traceg", "a/deep/kernel-10.traceg.gz", "a_10/any name", "a_9/kernel-1.traceg"]
    for number, file in enumerate(files):
        kernel(tmp_path, file, number)
    kernel(tmp_path, "a/deep/kernel-9.trace", 0)
    save(tmp_path, "notes", "a_10/README")
    assert ids(tmp_path) == [0, 1, 2, 3]


def test_what_is_no_trace(tmp_path):
    (tmp_path / "folder").mkdir()
    cases = {
        tmp_path / "absent": "no such file",
        tmp_path / "folder": "holds no trace",
        save(tmp_path, "", "empty"): "empty",
        save(tmp_path, b"\x7fELF\0\1", "program"): "no trace",
        save(tmp_path, b"__global__ void k() {}", "k.cu"): "make its trace with `jaxmodel trace`",
        save(tmp_path, b"PK\3\4", "traces.zip"): "unpack it",
        save(tmp_path, "empty.traceg\n", "list"): "empty.traceg: the file is empty",
        save(tmp_path, "", "empty.traceg"): "empty",
        "example:nothing": "gemm_tiled",
        "example:../traces": "no such example",
    }
    for path, cause in cases.items():
        with pytest.raises(jm.InputError, match=cause):
            jm.open_traces(path)
    with pytest.raises(jm.InputError, match="--grid is only for"):
        jm.open_traces("example:saxpy", grid=4)


@pytest.mark.parametrize("name", example_names())
def test_examples_are_whole(name):
    (trace,) = jm.open_traces(f"example:{name}")
    assert name in trace.launch.name and jm.open_traces(trace.source)[0].launch == trace.launch
    assert len({block for chunk in trace.chunks() for block in chunk.warps["block"].to_pylist()}) == trace.launch.blocks
