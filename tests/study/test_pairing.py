import pytest

from jaxmodel import InputError
from jaxmodel.study.calibrate.measurements import Measurement
from jaxmodel.study.calibrate.pairing import Traced, pair

FLOAT, DOUBLE = "_Z6vecAddIfEvPT_S1_S1_i", "_Z6vecAddIdEvPT_S1_S1_i"


def paired(traces, rows):
    """The cycles paired with each trace. A bare name is a trace in the folder `app`, or a row numbered from 1."""
    traces = [Traced(t, "app/kernel.traceg") if isinstance(t, str) else Traced(*t) for t in traces]
    rows = [Measurement(row, number) if isinstance(row, str) else row for number, row in enumerate(rows, 1)]
    pairs = pair(traces, rows).pairs
    return [[row.cycles for index, row in pairs if index == wanted] for wanted in range(len(traces))]


@pytest.mark.parametrize(
    ("traced", "measured"),
    [
        (FLOAT, FLOAT),
        (FLOAT, "vecAdd"),
        (FLOAT, "VECADD"),
        (FLOAT, "void vecAdd<float>(T1 *, T1 *, T1 *, int)"),
        ("vecAdd", FLOAT),
        ("_Z5saxpyfPKfPfi", "saxpy(float, const float *, float *, int)"),
        ("_ZN6memory14global_atomicsEPfii", "global_atomics"),
        ("_ZN2at6kernelILi4ELb1ENS_3AddEEEvi", "void at::kernel<(int)4, (bool)1, Add>(int)"),
        ("_ZN12_GLOBAL__N_11kEv", "<unnamed>::k()"),
    ],
)
def test_spellings_of_one_name(traced, measured):
    assert paired([traced, "other"], [measured]) == [[1], []]


@pytest.mark.parametrize("measured", [DOUBLE, "void vecAdd<double>(T1 *)", "vec", "vecAdd2"])
def test_another_kernel_is_listed_not_paired(measured):
    result = pair([Traced(FLOAT, "a")], [Measurement(measured, 1)])
    assert (result.pairs, result.lone_traces, len(result.lone_rows)) == ([], [0], 1)


def test_namespaces_templates_overloads_and_case_tell_kernels_apart():
    assert paired(["_ZN1a1kEv", "_ZN1b1kEv"], ["b::k()", "a::k()"]) == [[2], [1]]
    assert paired([FLOAT, DOUBLE], ["vecAdd<double>", "vecAdd<float>"]) == [[2], [1]]
    assert paired(["_Z1kPf", "_Z1kPi"], ["k(int *)", "k(float *)"]) == [[2], [1]]
    assert paired(["_Z1kv", "_Z1Kv"], ["K", "k"]) == [[2], [1]]


def test_equal_names_pair_in_order():
    assert paired(["a", "b", "a", FLOAT, DOUBLE], ["vecAdd", "b", "a", "a", "vecAdd"]) == [[3], [2], [4], [1], [5]]


def test_a_row_without_a_value_keeps_its_place():
    assert paired(["a", "a"], [Measurement("a"), Measurement("a", 7)]) == [[], [7]]


@pytest.mark.parametrize(("traces", "rows"), [(2, 3), (3, 2), (1, 2), (2, 4)])
def test_unequal_numbers_are_an_error(traces, rows):
    jittery = [Measurement("a", 1, clock=1.97e9 + 1e6 * row) for row in range(rows)]
    with pytest.raises(InputError, match=f"a is measured {rows} times and traced"):
        paired(["a"] * traces, jittery)


def test_workloads_name_folders():
    traces = [("k", "t/one/kernel-1.traceg"), ("k", "t/Two/NO_ARGS/traces/kernel-1.traceg"), ("k", "t/new/k.traceg")]
    rows = [
        Measurement("k", 1, workload="two"),
        Measurement("k", 2, workload="gone"),
        Measurement("", 3, workload="one"),
    ]
    assert paired(traces, rows) == [[3], [1], []]
    assert paired(traces, ["two", "one"]) == [[2], [1], []]
    assert paired(traces[:1], [Measurement("k", 5, workload="not a folder")]) == [[5]]


@pytest.mark.parametrize("other", [{"settings": {"sms": "16"}}, {"file": "again.csv"}, {"clock": 1e9}, {"warm": True}])
def test_other_settings_or_another_file_are_another_run(other):
    rows = [Measurement("a", cycles, **({"clock": 2e9} | (other if cycles > 2 else {}))) for cycles in (1, 3, 2, 4)]
    assert paired(["a", "a"], rows) == [[1, 3], [2, 4]]


def test_files_of_two_applications_follow_each_other():
    assert paired(["a", "a"], [Measurement("a", 1, file="x"), Measurement("a", 2, file="y")]) == [[1], [2]]
