import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel import InputError
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import check_values, find_key, format_value, is_whole, parse_value


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("l2.size", "25MiB", 25 * 2**20),
        ("l2.size", " 4.5 mib ", 4718592),
        ("l1.size", "128KB", 131072),
        ("l2.size", "1.3MiB", 1363149),
        ("clock", "1.4GHz", 1.4e9),
        ("clock", "1410 MHz", 1.41e9),
        ("clock", "1.5e9", 1.5e9),
        ("dram.bandwidth", "3TB/s", 3e12),
        ("dram.bandwidth", "1GiB/s", 2**30),
        ("dram.efficiency", "90%", 0.9),
        ("l1.latency", "30 cycles", 30),
        ("sm.registers", "64K", 65536),
        ("sm.scheduler", "LRR", 1),
        ("sms", "x2", 30),
        ("sms", "0.5x", 8),
        ("l1.latency", "x0.5", 7.5),
    ],
)
def test_values_as_typed(name, text, expected):
    assert parse_value(KEYS[name], text, 15) == expected


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("sms", 0, "from 1 to"),
        ("sms", 1.5, "whole"),
        ("sms", True, "expected"),
        ("sms", 10**400, "out of bounds"),
        ("sms", "x1e999", "out of bounds"),
        ("clock", "1.4", "from 10MHz"),
        ("clock", "3TB/s", "such as"),
        ("clock", "1,4GHz", "such as"),
        ("l1.latency", float("nan"), "out of bounds"),
        ("sm.scheduler", "fifo", "gto or lrr"),
    ],
)
def test_bad_values_name_the_remedy(name, value, words):
    with pytest.raises(InputError, match=words):
        parse_value(KEYS[name], value, 15)


def test_an_unknown_key_names_the_nearest():
    assert find_key(" L2.Size ").name == "l2.size"
    with pytest.raises(InputError, match=r"nearest is 'l2\.size'"):
        find_key("l2_size")


@pytest.mark.parametrize("bad", [0, 2.5, np.nan, np.inf])
def test_one_bad_value_in_an_array_is_found(bad):
    with pytest.raises(InputError):
        check_values(KEYS["sms"], np.array([1, 2, bad, 4.0]))


@given(st.floats(0, 1))
def test_what_is_written_reads_back(position):
    for key in KEYS.values():
        value = key.low + position**4 * (key.high - key.low)
        value = round(value) if is_whole(key) else value
        assert parse_value(key, format_value(key, value, 15), 0) == pytest.approx(value, rel=1e-13)


def test_every_default_is_a_valid_value():
    for key in KEYS.values():
        assert parse_value(key, key.default, 0) == key.default
