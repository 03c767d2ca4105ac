import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.native.loops import native
from jaxmodel.traces.accelsim.scanner import integer


@native
def first_number(text):
    return integer(text, 0)


NEAR_DIGITS = st.text("09afAF/:`g@G \x19\xb0\xe1", max_size=20)
NUMBERS = st.integers(0, 2**64 - 1).flatmap(lambda n: st.sampled_from([f"{n:#x}", f"{n:#018X}", f"{n}", f"-{n}"]))


@given(st.tuples(NUMBERS | st.sampled_from(["0x", "0x7f12", "-", ""]), NEAR_DIGITS).map("".join))
def test_integers_are_read_as_python_reads_them(text):
    value, end = first_number(np.frombuffer(text.encode("latin-1") + b"\n", np.uint8))
    if match := re.match("0[xX]([0-9a-fA-F]*)", text):
        expected = int(match[1], 16) if 0 < len(match[1]) <= 16 else None
    else:
        match = re.match("-?([0-9]*)", text)
        expected = int(match[0]) if 0 < len(match[1]) <= 19 and int(match[1]) < 2**63 else None
    assert end == (0 if expected is None else match.end())
    assert expected is None or value % 2**64 == expected % 2**64
