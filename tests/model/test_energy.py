import jax
import numpy as np
import pytest
import toy_model
from kernels_by_hand import compute, load, write_kernel
from trace_text import Step

import jaxmodel as jm
from jaxmodel.hardware.area import unscaled_area
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.energy import LANE_PIPES, PARTS, Activity, energy, power_is_estimate, voltage
from jaxmodel.reports.energy import ENERGY_MEANINGS

GPU = jm.gpu("h100")
AT_ONE_VOLT = GPU.set({"power.min_voltage": 1, "power.voltage_slope": 0, "energy.scale": 1, "energy.size_exponent": 0})
EVENTS = Activity(1e6, 3e7, dict.fromkeys(LANE_PIPES, 4e6), 1e8, 1e5, 1e6, 1e6, 1e6, 0.9)


@pytest.fixture(scope="module")
def saxpy():
    return jm.profile("example:saxpy")


def test_a_kernel_worked_out_on_paper(tmp_path):
    """Each of 8 warps loads a line of its own, adds on all its lanes, and multiplies doubles on 4 of them."""

    def program(block, warp):
        return [load(128 * block), compute(), Step(0x400, "DMUL", 0b1111, (4,), (6,))]

    gpu = AT_ONE_VOLT
    prediction = jax.device_get(jm.predict(write_kernel(tmp_path, program, blocks=8), gpu))
    picojoules = {part: 1e12 * float(joules[0]) for part, joules in prediction.energy.items()}
    expected = {
        "issue": 24 * gpu["energy.issue"],
        "registers": 8 * (32 + 32 + 4) * gpu["energy.registers"],
        "arithmetic": 8 * (32 * gpu["energy.fp32"] + 4 * gpu["energy.fp64"]),
        "l1": 32 * gpu["energy.l1"],
        "l2": 64 * gpu["energy.l2"],
        "dram": 1024 * gpu["energy.dram"],
        "leakage": 1e12 * gpu["power.leakage"] * unscaled_area(gpu) * float(prediction.seconds[0]),
        "tensor": 0,
        "shared": 0,
    }
    assert {part: picojoules[part] for part in expected} == pytest.approx(expected, rel=1e-4)
    assert 1e12 * prediction.joules[0] == pytest.approx(sum(picojoules.values()), rel=1e-5)
    assert prediction.watts[0] == pytest.approx(prediction.joules[0] / prediction.seconds[0], rel=1e-5)
    assert tuple(ENERGY_MEANINGS) == PARTS


def test_the_voltage_follows_the_clock_as_an_a100s_does():
    """Two A100s in EnergAIzer's artifact: 0.69 and 0.74 V up to 1 GHz, and 0.89 and 0.92 V at 1.41 GHz."""
    volts = voltage(jm.gpu("a100").set({"clock": np.array([210e6, 900e6, 1410e6])}))
    assert volts.tolist() == pytest.approx([0.715, 0.715, 0.905], abs=0.03)


def test_voltage_acts_squared_on_the_chip_and_not_on_dram():
    own, raised = (energy(EVENTS, 1e-5, AT_ONE_VOLT.set({"power.min_voltage": volts})) for volts in (1, 2))
    powers = {part: round(float(np.log2(raised[part] / own[part])), 4) for part in PARTS}
    assert powers == dict.fromkeys(PARTS, 2) | {"dram": 0, "idle": 0, "leakage": 3}


@pytest.mark.parametrize(("key", "part"), [("l1.size", "l1"), ("l2.size", "l2"), ("sm.registers", "registers")])
def test_a_larger_array_costs_more_an_access(key, part):
    gpu = GPU.set({"energy.size_exponent": 0.5})
    own, larger = (energy(EVENTS, 1e-5, each) for each in (gpu, gpu.set({key: "x4"})))
    assert larger[part] / own[part] == pytest.approx(2) and larger["leakage"] > own["leakage"]


def test_every_coefficient_costs_energy():
    def total(gpu):
        return sum(energy(EVENTS, 1e-5, gpu).values())

    falling = ("power.knee_clock", "power.limit", "energy.size_exponent")
    for name in (name for name in KEYS if name.startswith(("energy.", "power.")) and name not in falling):
        assert total(GPU.set({name: "x2"})) > total(GPU), name


def test_only_a_card_with_measured_watts_claims_them():
    measured = {gpu.name for gpu in jm.gpus() if not power_is_estimate(gpu)}
    assert measured == {"p100", "v100", "gv100", "a100", "a40", "l40", "h200"}


def test_a_power_limit_finds_the_highest_clock_within_it(saxpy, monkeypatch):
    """Against the watts of a fine grid of clocks."""
    toy_model.install(monkeypatch)
    clocks = np.linspace(GPU["clock"] / 4, GPU["clock"], 256)
    free = jm.sweep(saxpy, GPU, {"clock": clocks}, model="toy")
    watts, seconds = free["watts"].to_numpy(), free["seconds"].to_numpy()
    limits = [0, 2 * watts[-1], *watts[[240, 150, 30]]]
    limited = jm.sweep(saxpy, GPU, {"power.limit": limits}, model="toy")
    assert limited["seconds"].to_pylist() == pytest.approx(seconds[[-1, -1, 240, 150, 30]], rel=2e-3)
    assert limited["watts"].to_pylist() == pytest.approx(watts[[-1, -1, 240, 150, 30]], rel=2e-3)


def test_the_limit_holds_under_jax_and_its_slope_is_right(saxpy, monkeypatch):
    toy_model.install(monkeypatch)
    limit = 0.7 * float(jm.predict(saxpy, GPU, "toy").watts[0])
    slope = jax.jit(jax.value_and_grad(lambda gpu: jm.predict(saxpy, gpu, "toy").seconds[0]))
    (_, slopes), (less, _), (more, _) = (slope(GPU.set({"power.limit": limit + step})) for step in (0, -1, 1))
    assert more < less and float(slopes["power.limit"]) == pytest.approx(float(more - less) / 2, rel=0.05)
    assert not GPU.set({"power.limit": 300}).set({"power.limit": 0}).is_limited
