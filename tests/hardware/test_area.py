import re
from fnmatch import fnmatchcase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmodel as jm
from jaxmodel.hardware.buildable import ladder, rounded
from jaxmodel.hardware.keys import KEYS, KIB, MIB

GPU = jm.gpu("h100")
# Shared memory is part of `l1.size`, and a longer line or fetch is a choice, not more hardware.
NO_AMOUNT = ("shared.max_size", "shared.carveout", "l?.line", "dram.fetch", "crossbar.header")


@pytest.mark.parametrize("gpu", jm.gpus(), ids=lambda gpu: gpu.name)
def test_a_shipped_die_has_its_stated_area(gpu):
    stated = float(re.search(r"([\d,]+) mm2", gpu.sources["area.scale"])[1].replace(",", ""))
    assert stated - 0.01 < jm.area(gpu) <= stated


def test_every_amount_of_hardware_costs_area():
    for name, key in KEYS.items():
        is_amount = key.unit in ("count", "bytes", "B/s", "B/cycle", "1/cycle") or name.endswith("_rate")
        if key.role == "design" and is_amount and not any(fnmatchcase(name, other) for other in NO_AMOUNT):
            assert jm.area(GPU.set({name: np.array(2 * GPU[name] + 1)})) > jm.area(GPU), name


def test_rounding_gives_what_can_be_built():
    design = {"shared.banks": 575, "pipes.fp32.lanes": 106, "pipes.fp64.lanes": 7, "l1.size": "100KiB"}
    design |= {"l2.size": 50.3 * MIB, "clock": 1.234567e9, "sm.subcores": 9, "sm.max_warps": 46}
    built = jm.buildable(GPU, design)
    assert [built[key] for key in design] == [512, 96, 4, 96 * KIB, 50.25 * MIB, 1.235e9, 8, 40]
    assert (built["shared.max_size"], built["sm.max_blocks"]) == (96 * KIB, 32)
    assert jm.buildable(GPU, {"pipes.tensor.lanes": [0, 300, 2048]})["pipes.tensor.lanes"].tolist() == [0, 256, 2048]


@given(st.floats(0, 1))
def test_rounding_stays_in_bounds_and_is_done_once(position):
    for key in KEYS.values():
        value = key.low + position**4 * (key.high - key.low)
        once = rounded(key, value)
        assert key.low <= once <= key.high and rounded(key, once) == once, key.name
        assert once <= value * (1 + 1e-8) or not ladder(key), key.name
