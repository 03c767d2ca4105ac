"""Fit the power keys of the shipped specs to published watts, and print the errors on programs left out.

python bench/fit_power.py [--traces FOLDER] [--write]

FOLDER holds traces of the GV100's kernels: see docs/accuracy.md. The fit starts from the keys' defaults. `--write`
rewrites the specs, and also sets each `area.scale` so that the estimate equals the die.
"""

import argparse
import re
import tomllib
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import power_evidence
from scipy.optimize import least_squares

import jaxmodel as jm
from jaxmodel.hardware.area import with_area
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.specs import SPECS, inherit, shipped_gpu
from jaxmodel.model.energy import is_power_key, voltage, watts

POWER_KEYS = [name for name in KEYS if is_power_key(name)]
NOISE = 0.03  # of a measurement, in the logarithm
VOLTAGE_NOISE = 0.007  # of the whole curve of an A100's volts
SHARED_WIDTH = 0.7  # of the prior of a key that all cards share
# What differs between chips, and between the cards of one chip; with the widths of their priors.
CHIP_KEYS = {"energy.scale": 0.3, "energy.dram": 0.2, "power.knee_clock": 0.2, "power.voltage_slope": 0.3}
CHIP_KEYS |= {"power.leakage": 0.5, "power.idle": 0.4, "energy.busy_clock": 0.4}
CHIP_KEYS |= {f"energy.{event}": 0.3 for event in ("issue", "registers", "fp32", "shared", "l1", "crossbar")}
CARD_KEYS = {f"energy.{name}": 0.3 for name in ("scale", "dram", "busy_clock", "issue")}
CARD_KEYS |= {"power.idle": 0.6, "power.leakage": 0.3, "power.voltage_slope": 0.3, "power.knee_clock": 0.1}
CHIPS = (("h200", "h100"), ("a100",), ("a40",), ("l40",), ("v100", "gv100"), ("p100",), ("gtx1080",), ("gtxtitanx",))
CARDS = [card for chip in CHIPS for card in chip]
FIXED = ("power.min_voltage",)  # with no volts measured, `energy.scale` stands for it
UNMEASURED = ("energy.tensor", "energy.fp16")

# Round figures by process and kind of DRAM: `energy.scale`, `energy.dram`, the knee in GHz, and volts a GHz.
_STARTING_KEYS = ("energy.scale", "energy.dram", "power.knee_clock", "power.voltage_slope")
_STARTS = {
    **dict.fromkeys(("h200", "h100"), (1, 45, 1.2e9, 0.45)),
    "a100": (1.3, 55, 1.1e9, 0.6),
    "a40": (1.5, 90, 1.2e9, 0.5),
    "l40": (1, 90, 1.6e9, 0.4),
    **dict.fromkeys(("v100", "gv100"), (1.8, 55, 0.9e9, 0.4)),
    "p100": (2.2, 55, 0.9e9, 0.5),
    "gtx1080": (2.2, 110, 1.3e9, 0.5),
    "gtxtitanx": (4, 150, 0.9e9, 0.5),
}
EVIDENCE = {
    "h200": "fitted to a GH200's watts in RRZE-HPC/gpu-benches",
    "h100": "assumed: the H200's, with an H100's idle watts from EnergAIzer's artifact",
    "a100": "fitted to watts in RRZE-HPC/gpu-benches and EnergAIzer's artifact",
    **dict.fromkeys(("a40", "l40"), "fitted to watts in RRZE-HPC/gpu-benches"),
    **dict.fromkeys(("v100", "p100"), "fitted to watts in HKBU-HPML/NV-DVFS-Benchmark"),
    "gv100": "fitted to AccelWattch's watts",
    "gtx1080": "assumed: fitted to a GTX 1080 Ti's watts in HKBU-HPML/NV-DVFS-Benchmark",
    "gtxtitanx": "assumed: fitted to a GTX 980's watts in HKBU-HPML/NV-DVFS-Benchmark",
}
# Cards with no measured watts, whose base has another process or DRAM: the measured card that is most like each.
LIKE = {"titanrtx": ("gv100", {"energy.dram": 90}), "titanv": ("gv100", {})}

# What one program weighs, however many clocks it was run at.
_WEIGHTS = {"clocks": 1, "counters": 1, "traces": 1, "roofline": 4, "idle": 3}
_OTHER_DESIGNS = {"gtx1080": 0.2, "gtxtitanx": 0.2}  # whose SMs are least like those of today


class PowerFit:
    """Each key of each card is its start times some factors, each with a log-normal prior."""

    def __init__(self, rows):
        self.rows = rows
        factors = [
            (key, CARDS, SHARED_WIDTH) for key in POWER_KEYS if key not in (*FIXED, *UNMEASURED, *_STARTING_KEYS)
        ]
        factors += [(key, chip, width) for key, width in CHIP_KEYS.items() for chip in CHIPS]
        factors += [(key, (card,), width) for key, width in CARD_KEYS.items() for card in ("v100", "gv100")]
        factors += [("power.idle", (card,), CARD_KEYS["power.idle"]) for card in ("h200", "h100")]  # all that is known
        self.effect = np.zeros((len(CARDS), len(POWER_KEYS), len(factors)))
        for index, (key, cards, width) in enumerate(factors):
            self.effect[[*map(CARDS.index, cards)], POWER_KEYS.index(key), index] = width
        own = [dict(zip(_STARTING_KEYS, _STARTS[card], strict=True)) for card in CARDS]
        self.starts = np.array([[start.get(key, KEYS[key].default) for key in POWER_KEYS] for start in own])

        card = np.array([CARDS.index(row.gpu) for row in rows])
        designs = [shipped_gpu(row.gpu).parameters | row.settings for row in rows]
        design = jm.Gpu({key: np.array([each[key] for each in designs], np.float32) for key in KEYS})
        events = jax.tree.map(lambda *each: np.array(each, np.float32), *(row.events for row in rows))
        seconds, measured = np.array([(row.seconds, row.watts) for row in rows]).T
        clocks, volts = power_evidence.a100_volts()

        def errors(logs):
            """`logs` has a row for each measurement, so one backward pass gives all the slopes."""
            gpu = design.set(dict(zip(POWER_KEYS, jnp.exp(logs).T, strict=True)))
            each = jnp.log(watts(events, seconds, gpu) / measured)
            return each.sum(), each

        def voltage_errors(x):
            logs = np.log(self.starts[CARDS.index("a100")]) + self.effect[CARDS.index("a100")] @ x
            gpu = shipped_gpu("a100").set({"clock": clocks, **dict(zip(POWER_KEYS, jnp.exp(logs), strict=True))})
            return jnp.log(voltage(gpu) / volts) / VOLTAGE_NOISE / np.sqrt(len(volts))

        self.card, self._slopes = card, jax.jit(jax.grad(errors, has_aux=True))
        self._voltages = jax.jit(lambda x: (voltage_errors(x), jax.jacfwd(voltage_errors)(x)))

    def values(self, x):
        return self.starts * np.exp(self.effect @ x)

    def linearize(self, x):
        slopes, errors = map(np.float64, self._slopes(np.log(self.values(x))[self.card]))
        jacobian = np.zeros((len(errors), len(x)))
        for card, effect in enumerate(self.effect):
            jacobian[self.card == card] = slopes[self.card == card] @ effect
        return errors, jacobian

    def solve(self, weights, start=None):
        """The loss is quadratic within NOISE, and linear beyond."""
        root = np.sqrt(weights)

        @lru_cache(maxsize=1)
        def terms(point):
            x = np.array(point)
            errors, jacobian = self.linearize(x)
            softened = (1 + (errors / NOISE) ** 2) ** 0.25
            slope = (1 + (errors / NOISE) ** 2 / 2) / softened**5
            volts, volts_jacobian = self._voltages(x)
            residuals = np.concatenate([root * errors / NOISE / softened, volts, x])
            return residuals, np.vstack([(root * slope / NOISE)[:, None] * jacobian, volts_jacobian, np.eye(len(x))])

        start = np.zeros(self.effect.shape[-1]) if start is None else start
        return least_squares(
            lambda x: terms(tuple(x))[0], start, lambda x: terms(tuple(x))[1], ftol=1e-6, tr_solver="lsmr"
        ).x


def weights(rows):
    def group(row):
        return row.series, row.gpu, row.program if row.series in ("roofline", "idle") else row.name

    alike = Counter(map(group, rows))
    return np.array([_WEIGHTS[row.series] * _OTHER_DESIGNS.get(row.gpu, 1) / alike[group(row)] for row in rows])


def held_out_errors(fit, x):
    """Each row's error under a fit that saw no kernel of its program, on any card, at any clock, in any table.

    Each is solved from `x`, which only saves steps.
    """
    programs, by_row = np.array([row.program for row in fit.rows]), weights(fit.rows)
    errors = np.full(len(programs), np.nan)
    for program in sorted(set(programs) - {""}):
        left_out = programs == program
        errors[left_out] = np.expm1(fit.linearize(fit.solve(by_row * ~left_out, x))[0][left_out])
    return errors


def print_errors(rows, fitted, held_out):
    print(f"{'series':10}{'card':11}{'rows':>6}{'fitted':>9}{'left out':>10}{'worst':>8}")
    series = defaultdict(list)
    for index, row in enumerate(rows):
        series[row.series, row.gpu].append(index)
    for (name, card), own in series.items():
        errors = abs((fitted if name == "idle" else held_out)[own])  # idle watts are never left out
        print(f"{name:10}{card:11}{len(own):6}{abs(fitted[own]).mean():9.1%}{errors.mean():10.1%}{errors.max():8.0%}")
    programs = np.array([row.gpu in ("p100", "v100", "gv100") for row in rows])
    print(f"four of five within a factor exp({np.quantile(abs(np.log1p(held_out[programs])), 0.8):.2f})")
    theirs = {
        (row["variant"], row["measured_w"][:5]): abs(float(row["accelwattch_w"]) / float(row["measured_w"]) - 1)
        for row in power_evidence.read(power_evidence.POWER / "accelwattch.csv")
        if row["gpu"] == "Volta"
    }
    for name, variant in (("counters", "HW"), ("traces", "SASS_SIM")):
        if same := [theirs[variant, str(row.watts)[:5]] for row in rows if row.series == name]:
            print(f"AccelWattch on the same {len(same)} kernels, from {name}: {np.mean(same):.1%}")


def at_its_area(gpu):
    """A spec's source for `area.scale` states the die's area."""
    source = gpu.sources["area.scale"]
    stated = re.match(r"makes the estimate equal .*?([\d,]+) mm2", source)
    return with_area(gpu, float(stated[1].replace(",", "")), source) if stated else gpu


def rewrite(name, fitted, done):
    """Write a spec after its base."""
    base = tomllib.loads((SPECS / f"{name}.toml").read_text(encoding="utf-8")).get("base")
    if base and base not in done:
        rewrite(base, fitted, done)
    gpu = shipped_gpu(name)
    if name in fitted:
        gpu = gpu.set(fitted[name], EVIDENCE[name])
        gpu = gpu.set({key: KEYS[key].default for key in FIXED}, "assumed: an A100's, in EnergAIzer's artifact")
        gpu = gpu.set({key: KEYS[key].default for key in UNMEASURED}, "assumed: no measurement bears on it")
    elif name in LIKE:
        card, changes = LIKE[name]
        gpu = gpu.set(fitted[card] | changes, f"assumed: much as on {card}")
    if base:
        inherited = inherit(shipped_gpu(base))
        for key in POWER_KEYS:
            if gpu[key] == inherited[key]:
                gpu = gpu.set({key: gpu[key]}, inherited.sources[key])
    else:
        prices = [key for key in KEYS if key.startswith("area.") and key != "area.scale"]
        gpu = gpu.set({key: KEYS[key].default for key in prices}, "assumed: the key's default")
    jm.write_spec(at_its_area(gpu), SPECS / f"{name}.toml", base=base)
    shipped_gpu.cache_clear()
    done.add(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    fit = PowerFit(power_evidence.rows(options.traces))
    x = fit.solve(weights(fit.rows))
    print_errors(fit.rows, np.expm1(fit.linearize(x)[0]), held_out_errors(fit, x))
    if options.write:
        fitted = {
            card: {key: float(f"{value:.4g}") for key, value in zip(POWER_KEYS, values, strict=True)}
            for card, values in zip(CARDS, fit.values(x), strict=True)
        }
        done = set()
        for name in jm.gpu_names():
            if name not in done:
                rewrite(name, fitted, done)


if __name__ == "__main__":
    main()
