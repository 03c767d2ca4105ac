from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxmodel import InputError
from jaxmodel.study.calibrate.measurements import read_measurements

MEASURED = Path(__file__).parents[2] / "bench" / "measured"

RAW = """\
sum = 3, kernel time: 4 ms
==PROF== Connected to process 7
"ID","Process ID","Kernel Name","Grid Size","gpc__cycles_elapsed.max","gpu__time_duration.sum",\
"lts__t_sector_hit_rate.pct"
"","","","","cycle","usecond","%"
"0","7","void a<1, 2>(int *, int)","(4, 2, 1)","41,776","21.10","1.5"
==PROF== Profiling
done
"1","7","b","(1, 1, 1)","1,200,300","606.21","n/a"
"""
DETAILS = """\
"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","a()","Speed","SM Frequency","cycle/nsecond","1.41",
"0","a()","Speed","Duration","msecond","1.5",
"0","a()","Speed","","","","Advice"
"0","a()","Memory","L2 Hit Rate","%","25",
"1","a()","Speed","Elapsed Cycles","cycle","9,000",
"1","a()","Speed","SM Active Cycles","cycle","7,000",
"1","a()","Launch","# SMs","SM","68",
"""
LOG = """\
-gpgpu_clock_domains 1132.0:1132.0:1132.0:850.0 # MHz
kernel_name = first 
gpu_sim_cycle = 7000
L2_total_cache_accesses = 100
L2_total_cache_misses = 50
total dram reads = 40
kernel_name = second 
gpu_sim_cycle = 6000
L2_total_cache_accesses = 300
L2_total_cache_misses = 70
total dram reads = 55
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return read_measurements(tmp_path / "m.csv")

    return read


def test_raw_page_amid_program_output(read):
    first, second = read(RAW)
    assert (first.name, first.cycles, first.blocks, first.line) == ("void a<1, 2>(int *, int)", 41776, 8, 5)
    assert first.seconds == pytest.approx(21.1e-6)
    assert first.counters == {"l2_hit_rate": 0.015}
    assert (second.cycles, second.counters, second.warm) == (1200300, {}, False)


def test_joined_files_keep_their_own_units(read):
    rows = read(RAW + RAW.replace("usecond", "msecond"))
    assert [row.seconds for row in rows] == pytest.approx([21.1e-6, 606.21e-6, 21.1e-3, 606.21e-3])


def test_details_page(read):
    first, second = read(DETAILS)
    assert (first.clock, first.seconds, first.counters) == (pytest.approx(1.41e9), 1.5e-3, {"l2_hit_rate": 0.25})
    assert (second.cycles, second.settings) == (9000, {"sms": "68"})


def test_a_log_gives_differences_of_running_totals(read):
    first, second = read(LOG)
    assert (first.name, first.cycles, first.clock, first.warm) == ("first", 7000, 1132e6, True)
    assert (second.line, second.counters) == (7, {"dram_read_sectors": 15, "l2_hit_rate": 0.9})


STOP = "GPGPU-Sim: ** break due to reaching the maximum cycles (or instructions) **\n"


@pytest.mark.parametrize(
    "text",
    [LOG + STOP, LOG[: LOG.index("6000") + 2], f"-gpgpu_max_insn 50\n{LOG}gpu_tot_sim_insn = 64\n"],
    ids=["stopped", "killed", "limit"],
)
def test_a_launch_that_the_simulator_cut_short_is_no_measurement(read, text):
    first, second = read(text)
    assert not first.flaw and "cut short" in second.flaw


def test_a_log_names_its_launches_and_those_that_overlapped(read):
    header = "-kernel id = {}\n-grid dim = (4,2,1)\n-block dim = (64,1,1)\n"
    statistics = "kernel_name = {} \nkernel_launch_uid = {} \ngpu_sim_cycle = 50\n"
    text = "".join(map(header.format, (7, 8, 9))) + statistics.format("a", 1) + statistics.format("b c", "2 3")
    rows = read(text)
    assert [(row.name, row.launch, bool(row.flaw)) for row in rows] == [("a", 7, False), ("b", 8, True), ("c", 9, True)]
    assert (rows[0].grid, rows[0].threads) == ((4, 2, 1), 64)


def test_a_summary_of_nsight_compute(read):
    steady, varied = read(
        '"Process ID","Kernel Name","Block Size","Grid Size","CC","Invocations","Section Name","Metric Name",'
        '"Metric Unit","Minimum","Maximum","Average"\n'
        '"1","a","(256, 1, 1)","(64, 1, 1)","9.0","14","Speed","Memory Throughput","%","1.00","90.00","45.00"\n'
        '"1","a","(256, 1, 1)","(64, 1, 1)","9.0","14","Speed","Duration","us","10.00","11.00","10.50"\n'
        '"1","a","(256, 1, 1)","(8, 1, 1)","9.0","3","Speed","Elapsed Cycles","cycle","4,000","9,000","5,000.33"\n'
    )
    assert (steady.seconds, steady.mean_of, steady.warm, steady.flaw) == (pytest.approx(10.5e-6), 14, False, "")
    assert (steady.blocks, steady.capability, varied.cycles) == (64, 90, 5000.33)
    assert "drop --print-summary" in varied.flaw


def test_a_sorted_export_keeps_its_launch_order(read):
    header, *lines = DETAILS.splitlines(keepends=True)
    shuffled = read(header + "".join(sorted(lines, key=lambda line: line.split(",")[3])))
    assert [(row.number, row.seconds, row.cycles) for row in shuffled] == [(0, 1.5e-3, None), (1, None, 9000)]
    assert [row.number for row in read(DETAILS + "".join(lines))] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [("grid", "1024x2"), ("Grid Size", '"2,048"'), ("grid", '"(1024, 2, 1)"'), ("Grid X,Grid Y,Grid Z", "1024,2,1")],
)
def test_grids(read, headings, cells):
    assert read(f"kernel,cycles,{headings}\na,5000,{cells}\n")[0].blocks == 2048


def test_an_nvprof_summary_gives_one_launchs_time(read):
    (row,) = read(
        '==1== Profiling result:\n"Type","Time(%)","Time","Calls","Avg","Name"\n,%,ms,,us,\n'
        '"GPU activities",90.0,1.0,10,100.0,"a(int)"\n"API calls",5.0,3.0,1,3000.0,"cudaMalloc"\n'
    )
    assert row.seconds == pytest.approx(100e-6)


@pytest.mark.parametrize(
    "text",
    [
        "kernel,cycles\na,41776\nb,900\n",
        "\ufeffKERNEL;Cycles\r\na;41.776\r\n\r\n;\r\nb;900\r\n",
        'My kernel cycles\n\nKernel Name, Elapsed Cycles\r"a", "41,776"\rb , 900\r,42676\r',
        "sep=;\n;notes;cycles;kernel\n;x;41 776,0;a\n;;9,0E+02;b\n",
        "kernel\tcycles\ttime\na\t41776\t3\nb\t900\t1\n",
        "name   cycles\na      41776\nb      900\n",
        "| kernel | cycles |\n|---|---|\n| a | 41'776 |\n| b | 900 cycles |\n",
        "kernel,kcycles (ignored),cycles [Kcycle]\na,1,41.776\nb,2,0.9\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_one_table_as_people_save_it(read, text, encoding):
    rows = read(text if encoding == "utf-8" else text.lstrip("\ufeff"), encoding)
    assert [(row.name, row.cycles) for row in rows] == [("a", pytest.approx(41776)), ("b", pytest.approx(900))]


@pytest.mark.parametrize(
    "text",
    [
        "kernel,time (us)\na,1.250\n",
        "kernel;Time [µs]\na;1,25\n",
        "kernel,duration_ns\na,1250\n",
        'kernel,Duration (ns)\na,"1,250"\n',
        "kernel,ms\na,0.00125\n",
        "kernel,seconds\na,1.25e-6\n",
        "kernel,time\na,1.25 us\n",
        "kernel,time,unit\na,1.25,us\n",
        "kernel,time\n,us\na,1.25\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_times_in_any_unit(read, text, encoding):
    assert read(text, encoding)[0].seconds == pytest.approx(1.25e-6)


@pytest.mark.parametrize(("heading", "cell"), [("mhz", "1410"), ("Clock (GHz)", "1.41"), ("clock", "1410")])
def test_clocks(read, heading, cell):
    assert read(f"kernel,cycles,{heading}\na,5000,{cell}\n")[0].clock == pytest.approx(1.41e9)


def test_columns_named_for_keys_are_settings(read):
    (row,) = read("kernel;cycles;SMs;carveout (KiB);L2.size;set;warm\na;5000;16;100;1,5 MiB;l1.ways=4;yes\n")
    assert row.settings == {"sms": "16", "shared.carveout": "100kib", "l2.size": "1.5MiB", "l1.ways": "4"}
    assert row.warm


def test_hit_rates_in_percent_or_as_fractions(read):
    rows = read("kernel,cycles,l1_hit_rate,l2_hit_rate\na,9,0,0.5\nb,9,40,3.2\nc,9,1.5,0.9\nd,9,80,0\n")
    assert [row.counters["l1_hit_rate"] for row in rows] == pytest.approx([0, 0.4, 0.015, 0.8])
    assert [row.counters["l2_hit_rate"] for row in rows] == [0.5, 3.2, 0.9, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("kernel,cycles\n", "no row"),
        ("kernel,time\na,3\n", "line 2, time: no unit"),
        ("kernel,time (h)\na,3\n", "unknown unit 'h'"),
        ("kernel;time (us)\na;1.250\n", "decimal mark or a thousands separator"),
        ("kernel,cycles\na,41,776\n", "line 2: more cells"),
        ("kernel,cycles\na,fast\n", "'fast' is not a number"),
        ("kernel,cycles\na,0\n", "positive"),
        ("kernel,cycles\na,-4\n", "positive"),
        ("kernel,cycles\na,1e999\n", "out of range"),
        ("kernel,cycles,cycles\na,1,2\n", "two columns"),
        ("kernel,cycles\na,1\n,2\nb,3\n", "line 3: a measurement without"),
        (RAW[:-12], "cut short"),
        (RAW[:-16], "cut short"),
        ('"ID","Kernel Name","launch__grid_size"\n', "no cycles or time were collected"),
        (LOG[: LOG.index("7000") + 2], "no kernel finished.*first was cut short"),
        ("PK\x03\x04...", "save the sheet as CSV"),
    ],
)
def test_bad_files_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message) as error:
        read(text)
    assert "m.csv" in str(error.value)


@settings(max_examples=400)
@given(data=st.data())
def test_damage_gives_measurements_or_one_line(tmp_path_factory, data):
    text = data.draw(st.sampled_from([RAW, DETAILS, LOG, "workload;sms;cycles;mhz;l1_hit_rate\na;3;1.200;1980;0,5\n"]))
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.text('",;.\n\r\t\0 -e09%(\u00b2\u0663', max_size=3))
        text = text[:at] + junk + text[at + data.draw(st.integers(0, 12)) :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    try:
        assert any(row.has_time for row in read_measurements(path))
    except InputError as error:
        assert "\n" not in str(error)


def test_our_own_tables():
    rows = read_measurements([MEASURED / "h200.csv", MEASURED / "h200-ncu.csv"])
    assert len(rows) == 456 + 114
    plain, raw = rows[0], rows[456]
    assert (plain.workload, plain.cycles, plain.clock, plain.settings) == (
        "attention_fused",
        47490,
        1974e6,
        {"sms": "132"},
    )
    assert (raw.name, raw.cycles) == (plain.name, 48327)
    assert plain.counters == pytest.approx({name: raw.counters[name] for name in plain.counters})


@pytest.mark.parametrize(
    ("file", "count", "expected"),
    [
        ("ncu/ncu_b200_gemm_details.csv", 1, {"cycles": 25591, "seconds": 22.59e-6, "clock": 1.1e9}),
        ("ncu/ncu_b200_gemm_raw.csv", 1, {"cycles": 25591, "seconds": 22.592e-6, "clock": 1.099255e9}),
        ("ncu/ncu2019_gtx1080_vectoradd_raw_stdout.txt", 3, {"cycles": 5774, "seconds": 2.72e-6, "name": "vecAdd"}),
        ("ncu/nvprof_gtx1080_vectoradd_gputrace.txt", 1, {"seconds": 3.264e-6, "warm": True}),
        ("ncu/nvprof_gtx1080_vectoradd_metrics.txt", 1, {"sm_cycles": 89855, "cycles": None}),
        ("accelsim/v4_sm61_vectoradd/accelsim_log.txt", 1, {"cycles": 1282, "clock": 1607e6}),
        ("accelsim/measured/v100_hw_perf.csv", 25, {"cycles": 66542.7, "name": "findRangeK"}),
    ],
)
def test_real_files(shared, file, count, expected):
    rows = read_measurements(shared / "samples" / file)
    assert len(rows) == count
    assert {name: getattr(rows[0], name) for name in expected} == pytest.approx(expected)


def test_a_raw_page_that_went_through_a_spreadsheet(tmp_path):
    """Its whole numbers have points between the thousands, its decimals stayed text, and someone added a row."""
    (tmp_path / "m.csv").write_text(
        "ID;Kernel Name;Duration;device__attribute_memory_clock_rate;device__attribute_global_memory_bus_width\n"
        "-;-;;-;-\n;;us;;\n0;void\u00a0k();\uff12.592000;3.996.000;7.680\n",
        encoding="utf-8",
    )
    (row,) = read_measurements(tmp_path / "m.csv")
    assert (row.name, row.seconds) == ("void k()", pytest.approx(2.592e-6))
    assert row.card_figures == {"dram.bandwidth": 2 * 3996e6 * 7680 / 8}
