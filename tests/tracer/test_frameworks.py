"""PTX from Numba and Triton, where they are installed. Neither needs a GPU to compile."""

import numpy as np
import pytest

import jaxmodel as jm

pytestmark = pytest.mark.filterwarnings("ignore")  # theirs


def test_numba():
    cuda = pytest.importorskip("numba.cuda")
    from numba import float32

    def scale(factor, x):
        i, j = cuda.grid(2)
        if i < x.shape[0] and j < x.shape[1]:
            x[i, j] *= factor * i

    ptx, _ = cuda.compile_ptx(scale, (float32, float32[:, ::1]), cc=(9, 0), lineinfo=True)
    x = np.ones((5, 7), np.float32)
    jm.trace(ptx, "scale", 1, (8, 8), [2, x])
    assert (2 * np.arange(5) == x.T).all()


@pytest.mark.parametrize("version", [80, 90], ids=["mma", "wgmma"])
def test_triton(version):
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def product(a, b, c):
        cells = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(c + cells, tl.dot(tl.load(a + cells), tl.load(b + cells)))

    source = triton.compiler.ASTSource(product, {"a": "*fp16", "b": "*fp16", "c": "*fp32"})
    built = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", version, 32))
    a, b = np.random.default_rng(0).integers(-4, 4, (2, 64, 64)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    jm.trace(built.asm["ptx"], "product", 1, 128, [a, b, c, None, None], shared=built.metadata.shared)
    assert (c == a @ b).all()
