import pytest

from jaxmodel import InputError
from jaxmodel.study.calibrate import kernel_names
from jaxmodel.study.calibrate.measurements import Measurement
from jaxmodel.study.calibrate.pairing import Traced, pair
from jaxmodel.traces.schema import Launch

FLOAT, DOUBLE = "_Z6vecAddIfEvPT_S1_S1_i", "_Z6vecAddIdEvPT_S1_S1_i"


def traced(name, source="app/kernel.traceg", grid=(1, 1, 1), block=(32, 1, 1), instructions=None, id=None):
    return {"launch": (name, id, grid, block), "source": source, "instructions": instructions}


def pairing(traces, rows, chosen=None):
    """A bare name is a trace in the folder `app`, or a row whose cycles count from 1. So do launch ids."""
    listed = []
    for index, trace in enumerate(traces):
        facts = traced(trace) if isinstance(trace, str) else traced(*trace) if isinstance(trace, tuple) else trace
        name, number, *shapes = facts["launch"]
        launch = Launch(name, number or index + 1, *shapes, 16, 0, 90)
        listed.append(
            Traced(launch, facts["source"], index if index in (chosen or [index]) else None, facts["instructions"])
        )
    return pair(listed, [Measurement(row, n) if isinstance(row, str) else row for n, row in enumerate(rows, 1)])


def paired(traces, rows, chosen=None):
    """The cycles paired with each trace."""
    pairs = pairing(traces, rows, chosen).pairs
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
        (
            "_ZN2at6native1kILi4ENS0_4FillIiEESt5arrayIPcLm1EEEEvi",
            "void at::k<4, at::Fill<int>, array<char *, 1>>(int)",
        ),
        ("_ZN2at6native12_GLOBAL__N_11kILi4EfEEvPT0_", "void at::<unnamed>::k<4, float>(T2 *)"),
        ("_ZN2at6native12_GLOBAL__N_11kIfLi2EEEvPT_", "void unnamed>::k<float, 2>(T1 *)"),
        ("_ZN3cub17CUB_200802_SM_9006detail1kEv", "cub::k()"),
        (
            "void k<2, f<float>(I&)::{lambda(int)#1}>(int)",
            "void k<2, void f<float>(I &)::[lambda(int) (instance 1)]>(int)",
        ),
    ],
)
def test_spellings_of_one_name(traced, measured):
    assert paired([traced, "other"], [measured]) == [[1], []]


@pytest.mark.parametrize("measured", [DOUBLE, "void vecAdd<double>(T1 *)", "vec", "vecAdd2"])
def test_another_kernel_is_listed_not_paired(measured):
    result = pairing([FLOAT], [measured])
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


def test_kernels_around_lambdas_are_told_apart():
    traces = [f"void k<f<{op}>(I&)::{{lambda(int)#1}}>(int)" for op in ("Add", "Mul")]
    rows = [f"void k<void f<{op}>(I &)::[lambda(int) (instance 1)]>(int)" for op in ("Mul", "Add")]
    assert paired(traces, rows) == [[2], [1]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"grid": (2, 1, 1)}, {"grid": (8, 1, 1)}),
        ({"grid": (2, 4, 1)}, {"grid": (4, 2, 1)}),
        ({"block": (64, 1, 1)}, {"block": (32, 1, 1)}),
        ({"instructions": 500}, {"instructions": 70}),
    ],
)
def test_launches_that_overtook_each_other(first, second):
    rows = [Measurement("a", 2, **second), Measurement("a", 1, **first)]
    assert paired([traced("a", **first), traced("a", **second)], rows) == [[1], [2]]


def test_another_grid_is_another_launch():
    rows = [Measurement("a", 1, grid=(9,)), Measurement("a", 2, grid=(8,))]
    result = pairing([traced("a", grid=(4, 2, 1))], rows)
    assert [row.cycles for _, row in result.pairs] == [2]
    assert [row.flaw for row in result.lone_rows] == ["measured with 9 blocks, but traced with 8 blocks"]


def test_chosen_launches_get_their_own_rows():
    traces = ["a", "b", "a", "a"]
    result = pairing(traces, traces, chosen=[2])
    assert ([row.cycles for _, row in result.pairs], result.lone_traces, result.lone_rows) == ([3], [], [])
    assert paired(traces, ["a", "a"], chosen=[2, 3]) == [[], [], [1], [2]]  # only those were measured
    assert paired(traces, ["b", "a"], chosen=[1]) == [[], [1], [], []]


def test_rows_that_name_their_launch():
    rows = [Measurement("a", 30, launch=3), Measurement("a", 10, launch=1), Measurement("a", 90, launch=9)]
    assert paired(["a"] * 3, rows) == [[10], [], [30]]


def test_a_profile_of_the_whole_program_serves_a_few_traces():
    def profiled(names):
        return [Measurement(name, 10 + n, number=n, profiled=True) for n, name in enumerate(names)]

    assert paired([traced("a", id=3), traced("b", id=4)], profiled("ababab")) == [[12], [13]]
    assert paired(["a", "a"], profiled("aaaa")) == [[10], [11]]
    for names in ("aaaa", "aabb"):  # perhaps filtered by name; not the same program
        with pytest.raises(InputError, match="cannot be paired in order"):
            paired([traced("a", id=3)], profiled(names))


def test_a_summary_stands_for_launches_that_are_alike():
    assert paired(["a", "a"], [Measurement("a", 7, mean_of=14)]) == [[7], [7]]
    assert paired(["a"], [Measurement("a", 7, mean_of=14, flaw="they differ")]) == [[]]


@pytest.mark.parametrize(
    ("traced_as", "measured_as"),
    [("void each<Op{}, 4>(int)", "each<Op{}, 4>"), ("void a::b::f<{}>(int)", "a::f<{}>(T1)"), ("f(A{})", "f(A{})")],
)
def test_names_are_compared_a_linear_number_of_times(monkeypatch, traced_as, measured_as):
    comparisons = []
    same_scopes = kernel_names._same_scopes
    monkeypatch.setattr(kernel_names, "_same_scopes", lambda *both: comparisons.append(1) or same_scopes(*both))
    result = pairing([*map(traced_as.format, range(500))], [*map(measured_as.format, reversed(range(500)))])
    assert [row.cycles for _, row in result.pairs] == [*range(500, 0, -1)]
    assert len(comparisons) <= 1000
