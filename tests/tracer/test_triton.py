"""Triton's functions, where it is installed. It needs no GPU to compile."""

import numpy as np
import pytest

import jaxmodel as jm

pytestmark = pytest.mark.filterwarnings("ignore")  # theirs
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def scale(x, out, factor, stride, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, factor * tl.load(x + i * stride, mask=i < n), mask=i < n)


@triton.jit
def product(a, b, c):
    cells = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + cells, tl.dot(tl.load(a + cells), tl.load(b + cells)))


def blocks(named):
    return (triton.cdiv(named["n"], named["BLOCK"]),)


def opcodes(trace):
    return set(next(trace.chunks()).code["opcode"].to_pylist())


@pytest.mark.parametrize(("stride", "n", "is_wide"), [(1, 4096, True), (2, 1001, False)])
def test_a_launch_is_specialized_on_its_arguments_as_triton_does(stride, n, is_wide):
    x, out = np.arange(8192, dtype=np.float32), np.zeros(n, np.float32)
    trace = jm.trace(scale, grid=blocks, args=[x, out, 1.5, stride, n], BLOCK=1024, num_warps=8)
    assert (out == 1.5 * x[::stride][:n]).all()
    assert (trace.launch.blocks, trace.launch.block) == (-(-n // 1024), (256, 1, 1))
    assert ("LDG.E.128" in opcodes(trace)) == is_wide


@pytest.mark.parametrize(("gpu", "opcode"), [("a100", "HMMA"), ("h100", "HGMMA")])
def test_a_product_runs_on_the_tensor_cores_of_its_gpu(gpu, opcode):
    a, b = np.random.default_rng(0).integers(-4, 4, (2, 64, 64)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    trace = jm.trace(product, args=[a, b, c], gpu=gpu)
    assert (c == a @ b).all()
    assert any(name.startswith(opcode) for name in opcodes(trace))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "missing 1 required positional argument: 'BLOCK'"),
        ({"BLOCK": 1000}, "scale does not compile: .*power of 2"),
        ({"BLOCK": 1024, "warps": 4}, "warps was specified but unrecognised"),
        ({"BLOCK": 1024, "block": 128}, "not a kernel's name, a block"),
    ],
)
def test_a_wrong_launch_gets_one_line(keywords, message):
    with pytest.raises(jm.InputError, match=message):
        jm.trace(scale, args=["ones:float32:64", "ones:float32:64", 2.0, 1, 64], **keywords)


def test_tune_takes_an_autotuners_configurations_and_marks_what_does_not_compile():
    configs = [triton.Config({"BLOCK": size}, num_warps=warps) for size, warps in ((32, 1), (1000, 4), (1024, 4))]
    n = 1 << 18
    arguments = [f"random:float32:{n}", f"zeros:float32:{n}", 2.0, 1, n]
    table = jm.tune(triton.autotune(configs, key=["n"])(scale), grid=blocks, args=arguments).to_pydict()
    assert (table["BLOCK"], table["num_warps"], table["rank"]) == ([32, 1000, 1024], [1, 4, 4], [2, None, 1])
    assert "power of 2" in table["cannot_launch"][1] and table["wrong_result"] == [None] * 3


@triton.jit
def add_tiles(source, target, n, SIDE: tl.constexpr):
    at = [tl.program_id(0) * SIDE, tl.program_id(1) * SIDE]
    made_here = tl.make_tensor_descriptor(target, [n, n], [n, 1], [SIDE, SIDE])
    made_here.store(at, source.load(at) + 1)


@pytest.mark.parametrize(("gpu", "has_tma"), [("a100", False), ("h100", True)])
def test_descriptors_from_the_host_and_from_the_device(gpu, has_tma):
    x, out = np.arange(128 * 128, dtype=np.float32).reshape(128, 128), np.zeros((128, 128), np.float32)
    trace = jm.trace(add_tiles, grid=(2, 2), args=[jm.tensor_map(x, (64, 64)), out, 128], SIDE=64, gpu=gpu)
    assert (out == x + 1).all()
    assert any(name.startswith("UTMALDG") for name in opcodes(trace)) == has_tma


def test_windows_of_one_array_are_pointers_into_it():
    both = np.arange(64.0, dtype=np.float32).reshape(32, 2)
    jm.trace(scale, args=[both[:, 1], both[:1, 0], 2.0, 2, 1], BLOCK=32)
    assert both.ravel().tolist() == [2, *range(1, 64)]


def test_pytorchs_tensors_stay_tensors_to_a_heuristic_and_in_a_descriptor():
    torch = pytest.importorskip("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, out = torch.arange(128, dtype=torch.bfloat16).reshape(64, 2), torch.zeros(64, dtype=torch.bfloat16)
    rules = {"stride": lambda named: named["x"].stride(0), "n": lambda named: 64 * (named["x"].dtype == x.dtype)}
    jm.trace(triton.heuristics(rules)(scale), args=[x[:, 1], out, 2.0], BLOCK=64)
    assert (out == 2 * x[:, 1]).all()
    window, out = torch.rand(64, 128)[:, :64], torch.zeros(64, 64)
    jm.trace(add_tiles, args=[TensorDescriptor.from_tensor(window, [64, 64]), out, 64], SIDE=64)
    assert (out == window + 1).all()


def test_several_blocks_a_program_are_a_cluster():
    x, out = np.arange(2048, dtype=np.float32), np.zeros(2048, np.float32)
    trace = jm.trace(scale, grid=2, args=[x, out, 2.0, 1, 2048], BLOCK=1024, num_ctas=2)
    assert (trace.launch.blocks, trace.launch.cluster) == (4, 2) and (out == 2 * x).all()


def test_another_release_gets_one_line(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.10.0")
    with pytest.raises(jm.InputError, match=r"works with Triton 3.5 to 3.9, and this is 3.10.0"):
        jm.tune(scale, params={"BLOCK": [32]})
