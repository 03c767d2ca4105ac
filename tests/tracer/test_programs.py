"""Whole kernels in many styles, against known answers."""

import ml_dtypes
import numpy as np
import pytest

import jaxmodel as jm

T = np.arange(64, dtype=np.int32)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def run(cubin, version):
    return lambda kernel, grid, block, *args, **more: jm.trace(
        cubin("programs", version), kernel, grid, block, args, **more
    )


def ints(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.slow
def test_64_bit_indices(run, random):
    matrix, out = random.random((37, 29)), np.zeros((29, 37))
    run("strided_64", 3, 50, matrix, out, 37, 29)
    assert (out == matrix.T).all()


@pytest.mark.parametrize("form", ["tuple", "text"])
def test_struct_by_value(run, form):
    offsets = np.array([5, -6, 7], np.int16)
    fields = (np.int8(1), np.float64(0.5), T.astype(np.float32), tuple(offsets))
    text = "{int8:1, double:0.5, arange:float:64, {int16:5,int16:-6,int16:7}}"
    out = np.zeros(64, np.float32)
    run("by_value", 1, 64, fields if form == "tuple" else text, out, True, 200)
    assert (out == 200 - T + offsets[T % 3]).all()


@pytest.mark.parametrize("name", ["every<short, 3>", "library::every<short,3u>", "_ZN7library5everyIsLj3EEEvPT_S1_"])
def test_template_instances(run, name):
    data = np.zeros(12, np.int16)
    run(name, 1, 4, data, -7)
    assert data.tolist() == [-7, 0, 0] * 4


def test_cooperative_tiles(run, random):
    values, sums, prefixes = random.integers(-99, 99, (16, 8), np.int32), ints(16), ints(16, 8)
    run("tile_sums", 2, 64, values, sums, prefixes)
    assert (sums == values.sum(1)).all()
    assert (prefixes == values.cumsum(1)).all()


def test_coalesced_threads(run, random):
    values, out, count = random.integers(1, 999, 300, np.int32), ints(300), ints(1)
    run("compact", 3, 100, values, out, count)
    assert sorted(out[: count[0]]) == sorted(values[values % 3 == 0])


def test_grid_barrier(run):
    data = np.arange(200 * 96, dtype=np.int32)
    run("grid_reverse", 200, 96, data, np.zeros_like(data))
    assert (data == np.arange(len(data), 0, -1)).all()


def test_memcpy_async(run):
    out = ints(50)
    run("staged_copy", 1, 50, T, out, 61)
    assert (out == 60 - T[:50]).all()


def test_atomics(run, random):
    v = random.integers(-999, 999, 192, np.int32)
    results, tickets = np.array([-999] * 4 + [0, 0, 0, -1, 0, 0], np.int32), ints(192)
    counters, wide, real = np.zeros(5, np.uint32), np.zeros(1, np.uint64), np.zeros(1)
    run("atomics", 3, 64, v, results, counters, wide, real, tickets)
    odd = v & 1 == 1
    assert results.tolist() == [
        *(v[v & 3 == k].max() for k in range(4)),
        *(np.bitwise_xor.reduce(part) for part in (v[~odd], v[odd])),
        *(np.bitwise_or.reduce(v), np.bitwise_and.reduce(v | 5), v.min(), 7),
    ]
    assert counters.tolist() == [192 % 10, -192 % 10, (~odd).sum(), odd.sum(), 3 * 192]
    assert (wide[0], real[0]) == (192 << 33, v.sum())
    assert sorted(tickets[odd]) == list(range(odd.sum()))


def test_lanes_of_one_warp_share_a_lock(run):
    total = ints(1)
    run("locked_sum", 2, 40, ints(1), total)
    assert total[0] == 2 * sum(range(40))


def test_blocks_wait_for_earlier_blocks(run):
    totals = ints(50)
    run("chained_blocks", 50, 64, totals)
    assert (totals == np.cumsum(T[1:51])).all()


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("recursive", np.array([0, 1, 1, 2, 3, 5, 8, 13, 21])[T % 9]),
        ("function_pointers", np.where(T % 2, T * T, 2 * T)),
        ("virtual_calls", np.where(T % 3, T * T, T)),
        ("generic_pointers", T + T % 4 + 11),
        ("large_tiles", T.sum()),
        ("labelled_groups", [max(u for u in T[t // 32 * 32 :][:32] if u % 3 == t % 3) + t % 32 // 3 * 100 for t in T]),
        ("producer_consumer", np.where(T < 32, T + 32, 0)),
        ("half_warp_shuffles", np.where(T % 32 < 16, T + (T ^ 1), np.where(T % 32 < 30, -2, 0)) + T // 32 * 64 + 5),
    ],
)
def test_control_flow(run, kernel, expected):
    out = ints(64)
    run(kernel, 1, 64, out)
    assert (out == expected).all()


def test_switch_in_a_loop(run, random):
    def interpret(thread):
        x, i = thread, 0
        while i < len(code):
            toward_zero = int(x / 7), x - int(x / 1000) * 1000, (x % 2**32).bit_count()
            choices = x + 3, x * 5, x ^ 0x55, x >> 1, -x, toward_zero[1], toward_zero[0] + i, toward_zero[2], x, x
            operation = code[(i + thread) % len(code)]
            x, i = choices[operation], i + 1 + (operation == 9)
        return x

    code, out = random.integers(0, 10, 25).tolist(), ints(64)
    run("bytecode", 1, 64, np.array(code, np.uint8), len(code), out)
    assert out.tolist() == [interpret(thread) for thread in range(64)]


def test_local_array(run, random):
    rows = random.integers(-999, 999, (70, 12), np.int16)
    expected = np.sort(rows)
    run("insertion_sort", 1, 70, rows)
    assert (rows == expected).all()


def test_variables(run):
    out = np.zeros(32, np.float32)
    run("variables", 1, 32, out)
    assert (out == T[:32] % 4 + 11 + T[:32] // 8 * 10).all()
    run("variables", 1, 32, out, variables={"weights": "zeros:float:4", "table": T[:4]})
    assert (out == T[:32] // 8).all()


def test_block_votes(run, random):
    values, out = random.integers(-9, 9, 100, np.int32), ints(100)
    run("block_votes", 1, 100, values, out)
    assert (out == (values > 0).sum() * 4 + 2).all()
    values[[5, 77]] = 999, -999
    run("block_votes", 1, 100, values, out)
    assert (out == (values > 0).sum() * 4 + 1).all()


def test_printf_clock_and_assert(run):
    out = ints(8)
    run("talkative", 1, 8, out, 8)
    assert out.all()
    with pytest.raises(jm.InputError, match=r"programs.cu:\d+: an assertion failed .*thread 5,0,0"):
        run("talkative", 1, 8, out, 5)


def test_jump_table(run, random):
    functions = np.sin, np.exp, np.log, np.tanh, np.arctan, np.cbrt, np.arcsin, np.sqrt, np.positive
    choices, values = random.integers(0, 9, 64, np.int32), random.random(64, np.float32)
    expected = [functions[choice](value) for choice, value in zip(choices, values, strict=True)]
    run("jump_table", 1, 64, choices, values)
    np.testing.assert_allclose(values, expected, 1e-6)


def test_wide_and_generic_atomics(run):
    singles, halves, quads, most = np.zeros(2, "f4"), np.zeros(4, "f2"), np.zeros((2, 4), "f4"), np.array([-99])
    run("wide_atomics", 1, 64, singles, halves, quads, most)
    assert (singles.tolist(), halves.tolist(), most[0]) == ([48, 32], [22, 21, 21, 0], -5)
    assert quads.tolist() == [[32, 64, 96, T[::2].sum()], [32, 64, 96, T[1::2].sum()]]


def test_async_copy_fills_with_zeros(run, random):
    data, out = random.integers(1, 99, (17, 16), np.int8), ints(17, 4)
    run("copy_with_zeros", 1, 17, data, out)
    assert (out.view(np.int8) == np.tril(data, -1)).all()


def test_nested_breaks(run):
    def result(t):
        total = 0
        for i in range(t):
            for j in range(i):
                if (i * j + t) % 7 == 0:
                    break
                if i * j == 3 * t:
                    return total
                total += j + 1
            if total > 400:
                return -1
        return total

    out = np.concatenate([ints(64) - 1, T + 1])
    run("nested_breaks", 1, 64, out)
    assert out[:64].tolist() == [result(t) for t in range(64)]


def test_resident_blocks_share_a_queue(run):
    owners = ints(1200)
    run("work_queue", 300, 128, ints(1), 1200, owners)
    assert (np.bincount(owners) == 4).all()


def test_pointers_stored_in_memory(run):
    out = ints(64)
    run("linked_list", 1, 64, np.zeros(128, np.int64), out)
    assert (out == T.cumsum()).all()


@pytest.mark.parametrize("kernel", ["copy_then_arrive", "pipelined_copy"])
@pytest.mark.slow
def test_copies_that_arrive_at_barriers(cubin, kernel):
    out = ints(64)
    jm.trace(cubin("libraries"), kernel, 1, 64, [T, out])
    assert (out == 63 - T).all()


def test_complex_numbers(cubin, random):
    z = random.normal(size=128).view(complex)
    expected = np.sqrt(z) / np.exp(z)
    jm.trace(cubin("libraries"), "complex_roots", 1, 64, [z])
    np.testing.assert_allclose(z, expected, 1e-14)


def test_cub(cubin, random):
    keys = random.integers(-(2**31), 2**31, 512, np.int32)
    expected = np.sort(keys)
    jm.trace(cubin("libraries"), "radix_sort", 1, 128, [keys])
    assert (keys == expected).all()
    values, prefixes, total = random.integers(0, 2**40, 96), np.zeros(96, np.int64), np.zeros(1)
    jm.trace(cubin("libraries"), "scan_and_reduce", 1, 96, [values, prefixes, total])
    assert (prefixes == values.cumsum()).all()
    assert total[0] == values.sum()


def test_arrive_and_wait(cubin):
    out = ints(64)
    jm.trace(cubin("libraries"), "arrive_and_wait", 2, 64, [out])
    assert (out == 63 - T).all()


@pytest.mark.parametrize(
    ("instance", "stored", "summed"),
    [
        ("__half, __half, float, 16, 16, 16, true", np.float16, np.float32),
        ("__half, __half, __half, 16, 16, 16, false", np.float16, np.float16),
        ("__half, __half, float, 32, 8, 16, false", np.float16, np.float32),
        ("__half, __half, float, 8, 32, 16, true", np.float16, np.float32),
        ("__nv_bfloat16, __nv_bfloat16, float, 16, 16, 16, true", ml_dtypes.bfloat16, np.float32),
        ("float, nvcuda::wmma::precision::tf32, float, 16, 16, 8, false", np.float32, np.float32),
        ("signed char, signed char, int, 16, 16, 16, true", np.int8, np.int32),
        ("unsigned char, unsigned char, int, 16, 16, 16, false", np.uint8, np.int32),
        ("double, double, double, 8, 8, 4, false", np.float64, np.float64),
    ],
)
def test_tensor_cores(cubin, random, instance, stored, summed):
    m, n, k = map(int, instance.split(",")[3:6])
    a, b = (random.integers(-8, 8, shape).astype(stored) for shape in ((m, k), (k, n)))
    c = random.integers(-8, 8, (m, n)).astype(summed)
    expected = c + a.astype(float) @ b.astype(float)
    jm.trace(cubin("libraries"), f"tile_product<{instance}>", 1, 32, [a, b, c])
    assert (c == expected).all()


@pytest.mark.parametrize("transposed", [0, 1])
def test_warpgroup_product(cubin, random, transposed):
    a, b = (random.integers(-8, 8, shape).astype(np.float16) for shape in ((64, 16), (16, 8)))
    a_tiles = a.reshape(8, 8, 2, 8).swapaxes(1, 2).copy()
    b_tiles, d = b if transposed else b.reshape(2, 8, 8).swapaxes(1, 2).copy(), np.zeros((64, 8), np.float32)
    jm.trace(cubin("libraries"), f"warpgroup_product<{transposed}>", 1, 128, [a_tiles, b_tiles, d])
    assert (d == 1 - a @ b).all()


def test_spilled_predicates(run, random):
    values, out = random.integers(0, 12, (32, 12), np.int32), ints(32, 12)
    trace, inside = run("many_flags", 1, 32, values, 40, out), T[:32, None] + 3 * T[:12] < 40
    assert (out == inside * np.where(inside, values, -1)[:, ::-1]).all()
    assert "P2R" in next(trace.chunks()).code["opcode"].to_pylist()
