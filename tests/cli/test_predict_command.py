import json

import numpy as np
import pytest
from command_line import run
from named_traces import write_trace

import jaxmodel as jm
from jaxmodel.cli.output import print_json
from jaxmodel.model.prediction import STACK

FIELDS = """source id name cycles seconds warp_instructions thread_instructions ipc theoretical_occupancy
achieved_occupancy l1_hit_rate l1_load_hit_rate l2_hit_rate global_load_requests global_load_sectors
global_store_requests global_store_sectors l2_read_sectors l2_write_sectors dram_read_sectors dram_write_sectors
cycle_stack bottleneck"""


def test_json_holds_the_librarys_figures(tmp_path):
    trace = write_trace(tmp_path, "_Z5saxpyfPKfPfi")
    result = run("predict", trace, "--set", "sms=2", "--json")
    assert "using a100" in result.err
    whole, (kernel,) = result.json, result.json["kernels"]
    assert (whole["gpu"], whole["model"], whole["cycles"]) == ("a100", "default", kernel["cycles"])
    assert set(FIELDS.split()) <= set(kernel)
    assert (kernel["name"], kernel["warp_instructions"], kernel["global_load_sectors"]) == ("_Z5saxpyfPKfPfi", 36, 64)
    assert kernel["l1_store_hit_rate"] is None
    assert sum(kernel["cycle_stack"][part] for part in STACK) == pytest.approx(kernel["cycles"])
    expected = jm.predict(jm.profile(trace), jm.gpu("a100").set({"sms": 2}))
    assert kernel["seconds"] == pytest.approx(float(expected.seconds[0]))
    assert kernel["bottleneck"] == max(expected.time_shares, key=lambda key: expected.time_shares[key][0])


def test_one_kernel_is_shown_in_full():
    out = run("predict", "example:gemm_tiled", "--gpu", "h100").out
    assert out.startswith("gemm_tiled on h100: ")
    assert all(word in out for word in (*STACK, "bottleneck", "hit rates", "1,782,400 warp instructions"))


def test_many_launches_show_the_longest(tmp_path):
    for launch in range(1, 7):
        write_trace(tmp_path, "ab"[launch % 2], launch, loads=40 if launch in (2, 5) else 1)
    rows = [line.split()[:2] for line in run("predict", tmp_path, "--top", "2").out.splitlines()]
    assert ["a", "3"] in rows and ["b", "3"] in rows
    assert [row for row in rows if row and row[0].isdigit()] == [["6", "launches"], ["2", "a"], ["5", "b"]]


def test_markup_in_a_name_stays_text(tmp_path):
    write_trace(tmp_path, "[bold red]:smile:[/x]\x1b[2J")
    assert run("predict", tmp_path).out.startswith("[bold red]:smile:[/x]\\x1b[2J on a100")


def test_sampling_and_unknown_opcodes_are_reported(tmp_path):
    trace = write_trace(tmp_path, opcode="FROB")
    trace.write_text("#END_TB\n".join(trace.read_text().split("#END_TB\n")[:2]) + "#END_TB\n")
    assert run("predict", trace).code == 1
    result = run("predict", trace, "--partial", "--json")
    assert "50% of its blocks" in result.err and "FROB (44.4% of k)" in result.err
    assert result.json["kernels"][0]["sampled"] == 0.5


def test_a_converted_trace_predicts_alike(tmp_path):
    trace = write_trace(tmp_path / "text")
    assert run("convert", trace, "-o", tmp_path / "tables").code == 0
    assert (
        run("predict", tmp_path / "tables", "--json").json["cycles"] == run("predict", trace, "--json").json["cycles"]
    )


def test_a_summary_is_a_table(tmp_path):
    summary = jm.summarize(jm.profile(write_trace(tmp_path, "k<i>")), jm.gpu("a100"))
    assert summary.to_arrow()["cycle_stack.base"].to_pylist() == [summary.kernels[0]["cycle_stack"]["base"]]
    assert "k&lt;i&gt;" in summary._repr_html_()


def test_another_generation_than_the_traces_is_said_once():
    other, same = (run("predict", "example:saxpy", "--gpu", gpu, "--json") for gpu in ("rtx3090", "h200"))
    (note,) = other.json["notes"]
    assert "sm_90 (Hopper), another generation than rtx3090 (Ampere)" in note
    assert other.err == f"note: {note}\n"
    assert (same.err, same.json["notes"], same.json["kernels"][0]["sm_version"]) == ("", [], 90)


def test_ids_are_shown_only_where_they_differ(tmp_path):
    def headings(launch):
        traces = write_trace(tmp_path / "a", "a"), write_trace(tmp_path / "b", "b", launch)
        return run("predict", *traces).out.splitlines()[3].split()[:2]

    assert (headings(1), headings(2)) == (["kernel", "time"], ["id", "kernel"])


def test_json_is_ascii_and_has_no_nan(capsys):
    rows = [{"name": "gr\u00f6\u00dfe \udce9", "rate": np.float32("nan")}, {"name": "k", "rate": np.array([np.inf, 1])}]
    print_json({"none": iter(()), "kernels": iter(rows)})
    printed = capsys.readouterr().out
    expected = [{"name": rows[0]["name"], "rate": None}, {"name": "k", "rate": [None, 1]}]
    assert printed.isascii() and json.loads(printed) == {"none": [], "kernels": expected}
