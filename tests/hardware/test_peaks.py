"""Every shipped GPU against its data sheet, through the model itself."""

import numpy as np
import pytest
from kernels import access, numbered, op, profile_of, strided
from trace_text import HEAP

import jaxmodel as jm
from jaxmodel.model.prediction import REFUSALS
from jaxmodel.study.refusals import require_launch

# By type: an opcode as nvcc writes it, and the operations that it does for one warp. A multiply-add is two.
TYPES = {
    "fp64": ("DFMA", 64),
    "fp32": ("FFMA", 64),
    "fp16": ("HFMA2", 128),
    "bf16": ("HFMA2.BF16_V2", 128),
    "f16acc": ("HMMA.16816.F16", 4096),
    "f32acc": ("HMMA.16816.F32", 4096),
    "bf16acc": ("HMMA.16816.F32.BF16", 4096),
    "tf32": ("HMMA.1688.F32.TF32", 2048),
    "int8": ("IMMA.16832.S8.S8", 8192),
    "fp8": ("QMMA.16832.F32.E4M3.E4M3", 8192),
    "sparse": ("HMMA.SP.16832.F32", 8192),
    "dmma": ("DMMA.884", 512),
}
# Volta and Hopper have other forms, and Hopper reaches its peak only with those of warp groups.
VOLTA = {"f16acc": ("HMMA.884.F16.F16.STEP0", 1024), "f32acc": ("HMMA.884.F32.F32.STEP0", 512)}
HOPPER = {
    "f16acc": ("HGMMA.64x32x16.F16", 16384),
    "f32acc": ("HGMMA.64x32x16.F32", 16384),
    "bf16acc": ("HGMMA.64x32x16.F32.BF16", 16384),
    "tf32": ("HGMMA.64x32x8.F32.TF32", 8192),
    "int8": ("IGMMA.64x32x32.S8.S8", 32768),
    "fp8": ("QGMMA.64x32x32.F32.E4M3.E4M3", 32768),
    "sparse": ("HGMMA.SP.64x128x32.F32", 131072),
    "dmma": ("DMMA.16x8x8", 2048),
}

# One of Blackwell's is 128 x 256 on all four tensor cores, where a trace does not tell its shape.
TCGEN05 = {kind: ("UTCHMMA", 2**20) for kind in ("f16acc", "f32acc", "bf16acc")}
TCGEN05 |= {"tf32": ("UTCHMMA", 2**19), "int8": ("UTCIMMA", 2**21), "fp8": ("UTCQMMA", 2**21)}

# Tera-operations a second, at the clocks in MHz that the sheet assumes for the lanes and for the tensor cores; GB/s.
# A card with no FP64 tensor cores has its plain FP64 peak under `dmma`.
SHEETS = """
gpu       mhz  tensor gb/s fp64  fp32 fp16  bf16  f16acc f32acc bf16acc tf32  int8  fp8  sparse dmma
k40m      745  -      288  1.43  4.29 -     -     -      -      -       -     -     -    -      -
gtxtitanx 1089 -      336  0.209 6.69 -     -     -      -      -       -     -     -    -      -
gtx1080   1733 -      320  0.277 8.87 0.139 -     -      -      -       -     -     -    -      -
p100      1329 -      732  4.76  9.53 19.05 -     -      -      -       -     -     -    -      -
v100      1530 1530   900  7.8   15.7 31.4  -     125    125    -       -     -     -    -      -
titanv    1455 1455   653  7.45  14.9 29.8  -     119    119    -       -     -     -    -      -
gv100     1627 1447   870  8.33  16.7 33.3  -     118.5  118.5  -       -     -     -    -      -
titanrtx  1770 1770   672  0.51  16.3 32.6  -     130.5  130.5  -       -     261   -    -      -
rtx2080ti 1545 1545   616  0.42  13.4 26.9  -     107.6  53.8   -       -     215.2 -    -      -
rtx2060   1680 1680   336  0.202 6.45 12.9  -     51.6   25.8   -       -     103.2 -    -      -
a100      1410 1410   1555 9.7   19.5 78    39    312    312    312     156   624   -    624    19.5
a100-80gb 1410 1410   2039 9.7   19.5 78    39    312    312    312     156   624   -    624    19.5
a10       1695 1695   600  0.488 31.2 31.2  31.2  125    125    125     62.5  250   -    250    0.488
a40       1740 1740   696  0.585 37.4 37.4  37.4  149.7  149.7  149.7   74.8  299.3 -    299.4  0.585
a4000     1560 1560   448  0.3   19.2 19.2  19.2  76.7   76.7   76.7    38.3  153.4 -    153.4  0.3
a6000     1800 1800   768  0.605 38.7 38.7  38.7  154.8  154.8  154.8   77.4  309.7 -    309.6  0.605
rtx3070   1725 1725   448  0.317 20.3 20.3  20.3  81.3   40.6   40.6    20.3  162.6 -    81.3   0.317
rtx3080   1710 1710   760  0.465 29.8 29.8  29.8  119    59.5   59.5    29.8  238   -    119    0.465
rtx3090   1695 1695   936  0.556 35.6 35.6  35.6  142    71     71      35.6  284   -    142    0.556
l40       2490 2490   864  1.41  90.5 90.5  90.5  181    181    181     90.5  362   362  362    1.41
rtx4090   2520 2520   1008 1.29  82.6 82.6  82.6  330.3  165.2  165.2   82.6  660.6 330  330.4  1.29
h100pcie  1755 1620   2039 25.6  51.2 102.4 102.4 756    756    756     378   1513  1513 1513   51.2
h100      1980 1830   3352 33.5  66.9 133.8 133.8 989.4  989.4  989.4   494.7 1979  1979 1979   66.9
h200      1980 1830   4800 33.5  66.9 133.8 133.8 989.4  989.4  989.4   494.7 1979  1979 1979   66.9
b200      1965 1860   7700 37    75   -     -     2250   2250   2250    1125  4500  4500 -      37
rtx5090   2407 2407   1792 1.64  104.8 104.8 104.8 419   209.5  209.5   104.8 838   419  419    1.64
"""
COLUMNS, *ROWS = (row.split() for row in SHEETS.strip().splitlines())
PEAKS = {
    name: {column: float(cell) for column, cell in zip(COLUMNS[1:], cells, strict=True) if cell != "-"}
    for name, *cells in ROWS
}
CONVERSIONS = ("F2F.F64.F32", "F2F.F32.F64", "I2F.S64", "F2I.S64.TRUNC", "FRND.F64", "F2F.F16.F32")
OPCODES = [
    *dict.fromkeys(opcode for forms in (TYPES, VOLTA, HOPPER, TCGEN05) for opcode, _ in forms.values()),
    *CONVERSIONS,
]
WARPS, SHORT, LONG = 32, 32, 96


def sources(opcode):
    """A sparse warp-group product reaches its peak only with A in registers, beside its metadata."""
    return (4, 8) if "GMMA.SP" in opcode else (4,)


@pytest.fixture(scope="module")
def warp_instructions_a_cycle():
    """Of one SM, by opcode. The difference of two lengths leaves the launch out."""
    profile = profile_of(
        *(
            [[numbered([op(opcode, 16 + 4 * (i % 8), *sources(opcode)) for i in range(length)])] * WARPS]
            for opcode in OPCODES
            for length in (SHORT, LONG)
        )
    )

    def rates(name):
        at_its_peak = jm.gpu(name).set({"icache.preload": "1MiB", "pipes.fp64.efficiency": 1})
        cycles = np.asarray(jm.predict(profile, at_its_peak).cycles)
        return dict(zip(OPCODES, WARPS * (LONG - SHORT) / (cycles[1::2] - cycles[::2]), strict=True))

    return rates


def test_a_narrow_double_precision_unit_falls_short_by_its_efficiency():
    profile = profile_of(*([[numbered([op("DFMA", 16 + 4 * (i % 8), 4) for i in range(n)])] * WARPS] for n in (32, 96)))
    short, long = jm.predict(profile, jm.gpu("a10").set({"pipes.fp64.efficiency": 0.8})).cycles
    assert (long - short) / (WARPS * 64) == pytest.approx(32 / 2 / 0.8, rel=0.02)


@pytest.mark.parametrize("name", jm.gpu_names())
def test_a_shipped_gpu_reaches_its_data_sheet(name, warp_instructions_a_cycle):
    gpu, sheet, rates = jm.gpu(name), PEAKS[name], warp_instructions_a_cycle(name)
    forms = TYPES | {70: VOLTA, 90: HOPPER, 100: TCGEN05}.get(gpu["capability"], {})
    reached = {}
    for kind in sheet.keys() & TYPES.keys():
        opcode, operations = forms[kind]
        megahertz = sheet["tensor" if "MMA" in opcode and kind != "dmma" else "mhz"]
        reached[kind] = rates[opcode] * operations * gpu["sms"] * megahertz / 1e6
    assert reached == pytest.approx({kind: sheet[kind] for kind in reached}, rel=0.07)
    assert gpu["dram.bandwidth"] == pytest.approx(1e9 * sheet["gb/s"], rel=0.005)


@pytest.mark.parametrize(
    ("name", "wide", "narrow"),
    [
        ("gtxtitanx", 4, 32),
        ("gtx1080", 4, 32),
        ("p100", 16, 16),
        ("v100", 16, 16),
        ("rtx3070", 2, 16),
        ("h100", 16, 16),
    ],
)
def test_conversions_a_cycle(name, wide, narrow, warp_instructions_a_cycle):
    rates = warp_instructions_a_cycle(name)
    assert [32 * rates[opcode] for opcode in CONVERSIONS] == pytest.approx([*[wide] * 5, narrow], rel=0.07)


@pytest.mark.parametrize(
    ("name", "kept", "plain", "read_only"),
    [
        *((name, None, 0, 0.99) for name in ("k40m", "gtxtitanx", "gtx1080")),
        *((name, None, 0.99, 0.99) for name in ("p100", "v100")),
        ("h100", "none", 0, 0),
    ],
)
def test_the_loads_that_l1_keeps(name, kept, plain, read_only):
    profile = profile_of(*([[numbered([access(load, strided(HEAP), 2, 2)] * 100)]] for load in ("LDG.E", "LDG.E.CI")))
    gpu = jm.gpu(name).set({"l1.global_loads": kept} if kept else {})
    found = jm.predict(profile, gpu)
    assert np.asarray(found.l1_load_hit_rate) == pytest.approx([plain, read_only], abs=0.011)
    assert (found.cycles[0] > 100 * gpu["l2.latency"]) == (plain == 0)


def test_before_volta_a_block_has_48_kib_of_shared_memory():
    most, more = (profile_of([[numbered([])]], shared=size) for size in (48 * 1024, 48 * 1024 + 4))
    assert jm.predict(most, "gtx1080").refusal[0] == jm.predict(more, "v100").refusal[0] == 0
    refused = jm.predict(more, "gtx1080")
    assert REFUSALS[int(refused.refusal[0])] == "capability"
    with pytest.raises(jm.InputError, match="over the 48 KiB"):
        require_launch(more, jm.gpu("gtx1080"), refused)


def test_turing_delivers_64_bytes_a_cycle_from_l1():
    def reading(times):
        return [[numbered([access("LDG.E.128", strided(HEAP, 16), 16 + 4 * (i % 8)) for i in range(times)])] * WARPS]

    profile = profile_of(reading(SHORT), reading(LONG))
    for name, width in ("rtx2080ti", 64), ("v100", 128):
        short, long = jm.predict(profile, jm.gpu(name).set({"icache.preload": "1MiB"})).cycles
        assert WARPS * (LONG - SHORT) * 512 / (long - short) == pytest.approx(width, rel=0.1)
