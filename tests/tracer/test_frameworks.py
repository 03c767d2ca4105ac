"""PTX from Numba, where it is installed. It needs no GPU to compile."""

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
