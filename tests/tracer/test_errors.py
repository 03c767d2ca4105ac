"""Each mistake gets one line that names its cause and place, and leaves the arrays as they were."""

from pathlib import Path

import numpy as np
import pytest

import jaxmodel as jm

LINES = (Path(__file__).parent / "kernels/faults.cu").read_text().splitlines()
FLOATS = "zeros:float:64"


def message(*arguments, **options):
    with pytest.raises(jm.InputError) as raised:
        jm.trace(*arguments, **options)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("kernel", "arguments", "expected"),
    [
        ("overrun", [FLOATS, FLOATS, 1], "a read of 4 bytes at byte 256 of argument 1, which has 256 bytes"),
        ("overrun", [FLOATS, FLOATS, 1], "block 0,0,0, thread 63,0,0"),
        ("overrun", [FLOATS, FLOATS, -2], "at byte -8 of argument 1"),
        ("overrun", [FLOATS, FLOATS, 2**30], "at byte 4294967296 of argument 1"),
        ("overrun", [None, FLOATS, 0], "a read of address 0x0, which is in no array"),
        ("misaligned", ["zeros:int8:8"], "a misaligned write of 4 bytes at byte 2"),
        ("dynamic_shared", ["zeros:int:64"], "give dynamic shared memory with --shared"),
        ("deadlock", ["zeros:int:64"], "deadlock"),
        ("endless", ["zeros:uint32:2"], "still running after 3,000 instructions"),
        ("texture", [1, FLOATS], "a handle of no texture or surface"),
        ("waiting", ["zeros:int:1"], "still running after 3,000 instructions"),
        ("double_free", [], "which malloc did not give, or which is already free"),
        ("off_surface", ["texture:zeros:float:63"], "an access outside a surface (block 0,0,0, thread 63,0,0"),
        ("cube_map", ["texture:zeros:float:4", FLOATS], "does not support cube maps"),
        ("bottomless", ["zeros:int:1"], "of the thread's stack"),
    ],
)
def test_faults_name_their_line(cubin, kernel, arguments, expected):
    text = message(cubin("faults"), kernel, 1, 64, arguments, max_steps=3000)
    assert expected in text
    assert LINES[int(text.partition("faults.cu:")[2].partition(":")[0]) - 1].endswith(f"// {kernel}")


def test_a_fault_leaves_arrays_alone(cubin):
    out = np.zeros(64, np.float32)
    message(cubin("faults"), "overrun", 1, 64, [FLOATS, out, 1])
    assert not out.any()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([FLOATS, 1], "scalars takes 3 arguments (float*, float, unsigned char), but got 2"),
        ([np.zeros(4), 1, 1], "argument 1 of scalars, float*: it takes an array of float32, not of float64"),
        (["zeros:int:4", 1, 1], "not of int32"),
        ([3, 1, 1], "it takes an array"),
        ([[1.0, 2.0], 1, 1], "it takes an array"),
        ([FLOATS, FLOATS, 1], "argument 2 of scalars, float: it takes a value, not an array"),
        ([FLOATS, (1, 2), 1], "not a struct"),
        ([FLOATS, 1e40, 1], "too large for float32"),
        ([FLOATS, 1, 1.5], "1.5 is not a whole number"),
        ([FLOATS, 1, 256], "256 is outside the range of uint8"),
        ([FLOATS, 1, -1], "-1 is outside the range"),
        ([FLOATS, {}, 1], "a dict cannot be passed"),
        ([np.zeros(8, np.float32)[::2], 1, 1], "is not one piece"),
        (["zeros:quad:4", 1, 1], "'quad' is not a type"),
        (["zeros:float:4,4", 1, 1], "is not a shape"),
        (["zeros:float:99999x99999x9", 1, 1], "16 GiB"),
        (["zeros:float", 1, 1], "KIND:TYPE:SHAPE"),
        (["random:int:4:5:5", 1, 1], "no number is at least 5 and below 5"),
        (["absent.npy", 1, 1], "absent.npy: No such file"),
    ],
)
def test_wrong_arguments(cubin, arguments, expected):
    assert expected in message(cubin("faults"), "scalars", 1, 1, arguments)


@pytest.mark.parametrize(
    ("kernel", "options", "expected"),
    [
        ("twice", {}, "has several kernels named 'twice'; choose with --kernel from: twice(float*); twice(int*)"),
        ("thrice", {}, "has no kernel named 'thrice'"),
        (None, {}, "has several kernels;"),
        ("bounded", {"block": 65}, "allows 64 threads a block"),
        ("bounded", {"block": 0}, "a block of"),
        ("bounded", {"grid": (1, 70000)}, "a grid of"),
        ("bounded", {"grid": 2.5}, "the grid cannot be"),
        ("bounded", {"shared": 300_000}, "bytes of shared memory"),
        ("bounded", {"blocks": 0}, "a number above 0"),
        ("bounded", {"variables": {"x": FLOATS}}, "is no __constant__ or __device__ variable"),
        ("bounded", {"defines": {"N": 1}}, "is already compiled"),
        ("clustered", {}, "do not divide"),
    ],
)
def test_wrong_launches(cubin, kernel, options, expected):
    assert expected in message(cubin("faults"), kernel, **options)


def test_wrong_programs(cubin, tmp_path):
    (tmp_path / "bad.cu").write_text("__global__ void k(int* p) {\n  p[0] = missing;\n}\n")
    assert 'bad.cu:2: does not compile: identifier "missing" is undefined' in message(tmp_path / "bad.cu", "k")
    assert "line 5 of the PTX" in message(".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {\nleap;\n}")
    assert "No such file" in message(tmp_path / "absent.cu")
    assert "damaged cubin" in message(cubin("faults")[:3000])
    assert "it is for sm_70" in message(cubin("faults")[:49] + b"\x46" + cubin("faults")[50:])
    assert "is not CUDA C++, PTX or a cubin" in message(b"PK\x03\x04\0\0\x08")


def test_pickled_arrays_are_refused(cubin, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    assert "is not a whole .npy file of numbers" in message(cubin("faults"), "scalars", args=[tmp_path / "objects.npy"])
