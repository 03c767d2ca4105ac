"""Expressions, and the variants that parameters and restrictions give."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.errors import InputError
from jaxmodel.study.tune.expressions import Expression
from jaxmodel.study.tune.space import variants


@given(n=st.integers(1, 10**9), d=st.integers(1, 1024))
def test_every_way_to_count_blocks_rounds_up_once(n, d):
    ways = f"{n}/D, N/D, (N+D-1)/D, ({n - 1}+D)/D, (D-1+N)/D, (N-1)/D+1, (N+{d - 1})/{d}, (N+D-1)//D, cdiv(N,D)"
    ways += ", ceil(N/D), N/((D+2)-2), 2*N/2/D"
    assert Expression(ways, ["N", "D"], "").numbers({"N": n, "D": d}) == [-(-n // d)] * 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').getpid()", "may hold only arithmetic"),
        ("A.real", "may hold only arithmetic"),
        ("[A][0]", "may hold only arithmetic"),
        ("A +", "is no expression"),
        ("B", "names B, which is no parameter"),
        ("9**9**9**9", "no finite number"),
        ("1/(A-2)", "no finite number"),
        ("'x' * A", "arithmetic on a text"),
        ("min()", "wrong arguments"),
        ("-" * 900 + "A" + "(" * 50, "is no expression"),
    ],
)
def test_what_is_not_arithmetic_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Expression(text, ["A"], "the grid").numbers({"A": 2})


def test_restrictions_keep_what_python_would():
    parameters = {"X": "16:128:x2", "U": "0:3", "T": "float,double"}
    found = variants(parameters, None, ["U == 0 || X % U == 0", "!(T == 'double' && 16 < X <= 64)"], None, 0)
    every = itertools.product([16, 32, 64, 128], range(4), ["float", "double"])
    wanted = [(x, u, t) for x, u, t in every if (u == 0 or x % u == 0) and not (t == "double" and 16 < x <= 64)]
    assert [tuple(variant.values()) for variant in found] == wanted


def test_a_sample_of_a_huge_space_is_seeded_distinct_and_restricted():
    def sample(seed):
        return [tuple(v.values()) for v in variants(dict.fromkeys("ABCDE", "1:100"), None, ["A < B"], 50, seed)]

    first = sample(0)
    assert first == sample(0) != sample(1) and len(set(first)) == 50 and all(a < b for a, b, *_ in first)


@pytest.mark.parametrize(
    "content",
    [
        b"X,T\n8,float\n16,double\n",
        b'\xef\xbb\xbf"X"; "T" ;seconds\r\n8,0;float;1,5\r\n\r\n16;double;\r\n',
        "My variants\nX\tT\n8\tfloat\n16.0\tdouble".encode("utf-16"),
        b"Variants,\nX,T\n8,float\n16,double\n",
    ],
)
def test_a_list_as_people_save_it(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    assert variants({}, tmp_path / "list.csv", [], None, 0) == [{"X": 8, "T": "float"}, {"X": 16, "T": "double"}]


@pytest.mark.parametrize(
    ("parameters", "restriction", "cause"),
    [
        ({}, [], "nothing to tune"),
        ({"A": "8:1"}, [], "is no range"),
        ({"A": "1,,2"}, [], "empty"),
        ({"A B": "1"}, [], "cannot name a parameter"),
        ({"seconds": "1"}, [], "names a column"),
        ({"A": "1,2"}, ["A > 2"], "leave none"),
        (dict.fromkeys("ABCDE", "1:100"), [], "--samples"),
    ],
)
def test_a_bad_space_gets_one_line(parameters, restriction, cause):
    with pytest.raises(InputError, match=cause):
        variants(parameters, None, restriction, None, 0)


def test_a_decimal_comma_never_reaches_a_macro(tmp_path):
    (path := tmp_path / "list.csv").write_text("X;A\n8;0,5\n16;0,125\n")
    assert variants({}, path, [], None, 0) == [{"X": 8, "A": 0.5}, {"X": 16, "A": 0.125}]
    for content in ('X,A\n8,"0,5"\n', "X;A\n8;1,125\n", "X,A\n8,n/a\n16,0.5\n"):
        path.write_text(content)
        with pytest.raises(InputError, match="line 2: A is"):
            variants({}, path, [], None, 0)


@pytest.mark.parametrize("cell", ["n/a", "#REF!", '"1,024"', "1.024"])
def test_a_cell_that_a_spreadsheet_spoilt_is_refused(tmp_path, cell):
    (tmp_path / "list.csv").write_text(f"X,Y\n8,1\n{cell},2\n")
    with pytest.raises(InputError, match="line 3: X is"):
        variants({}, tmp_path / "list.csv", [], None, 0)
