"""CUDA expressions of `a`, `b` and `c`, each beside what NumPy, SciPy or Python's own integers say that it equals."""

from fractions import Fraction

import ml_dtypes
import numpy as np
from scipy import special

C_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
LANE = np.arange(128) % 32


def each(function):
    """Apply `function` to Python's unbounded integers."""
    return lambda *arrays: np.array([function(*map(int, row)) % 2**64 for row in zip(*arrays, strict=True)], np.uint64)


def by_warp(function):
    return lambda a, b, c: np.concatenate([np.broadcast_to(function(warp), 32) for warp in a.reshape(-1, 32)])


def by_part(dtype, function):
    return lambda a, b, c: function(a.view(dtype), b.view(dtype), c.view(dtype)).astype(dtype).view(a.dtype)


def ballot(flags):
    return sum(1 << lane for lane in range(32) if flags[lane])


def rounded(exact, mode):
    """`exact`, a function of fractions, rounded to the arrays' type: rn, rd, ru or rz."""

    def one(kind, *values):
        true = exact(*(Fraction(float(v)) for v in values))
        near = kind(float(true))
        options = [np.nextafter(near, kind("-inf")), near, np.nextafter(near, kind("inf"))]
        if mode == "rn":
            return min(options, key=lambda x: (abs(Fraction(float(x)) - true), x != near))
        if mode == "rd" or (mode == "rz" and true > 0):
            return max(x for x in options if Fraction(float(x)) <= true)
        return min(x for x in options if Fraction(float(x)) >= true)

    return lambda a, b, c: np.array([one(a.dtype.type, *row) for row in zip(a, b, c, strict=True)])


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integers():
    for kind in ("int8", "uint16", "int16", "int32", "uint32", "int64", "uint64"):
        bits = np.dtype(kind).itemsize * 8
        for text, answer in {
            "a + b - c": lambda a, b, c: a + b - c,
            "-a - b": lambda a, b, c: -a - b,
            "a * b + c": lambda a, b, c: a * b + c,
            "a * 24 - b": lambda a, b, c: a * 24 - b,
            "a / (b | 1)": each(lambda a, b, c: quotient(a, b | 1)),
            "a % ((b >> 5) | 1)": each(lambda a, b, c: a - quotient(a, b >> 5 | 1) * (b >> 5 | 1)),
            "a / 7 + b / 16": each(lambda a, b, c: quotient(a, 7) + quotient(b, 16)),
            "b - a * 8": lambda a, b, c: b - a * 8,
            "c - a * b": lambda a, b, c: c - a * b,
            "b - (a >> 3)": lambda a, b, c: b - (a >> 3),
            "(a & b) ^ ~c": lambda a, b, c: (a & b) ^ ~c,
            f"(a << (b & {bits - 1})) ^ (a >> (c & {bits - 1}))": lambda a, b, c, n=bits - 1: (
                (a << (b & n)) ^ (a >> (c & n))
            ),
            "a < b && b >= c ? a : c": lambda a, b, c: np.where((a < b) & (b >= c), a, c),
            "max(min(a, b), c)": lambda a, b, c: np.maximum(np.minimum(a, b), c),
        }.items():
            yield kind, kind, text, answer, 0
        for real in ("float32", "float64"):
            yield kind, real, "a", lambda a, b, c: a, 0
    for text, answer in {
        "__popc(a) + 64 * __clz(b >> (c & 31))": each(
            lambda a, b, c: a.bit_count() + 64 * (32 - (b >> (c & 31)).bit_length())
        ),
        "__ffs(a)": each(lambda a, b, c: (a & -a).bit_length()),
        "__brev(a)": each(lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
        "__umulhi(a, b) + c": each(lambda a, b, c: (a * b >> 32) + c),
        "__umul24(a, b)": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF),
        "__usad(a, b, c)": each(lambda a, b, c: abs(a - b) + c),
        "__funnelshift_l(a, b, c)": each(lambda a, b, c: (b << 32 | a) << (c & 31) >> 32),
        "__funnelshift_rc(a, b, c & 63)": each(lambda a, b, c: (b << 32 | a) >> min(c & 63, 32)),
        "__byte_perm(a, b, c)": each(
            lambda a, b, c: sum(((b << 32 | a) >> 8 * (c >> 4 * i & 7) & 255) << 8 * i for i in range(4))
        ),
        "a & ((1u << (b & 31)) - 1)": each(lambda a, b, c: a % (1 << (b & 31))),
        "__dp4a(a, b, c)": lambda a, b, c: (a.view("u1").astype(int) * b.view("u1")).reshape(-1, 4).sum(1) + c,
        "__dp2a_hi(a, b, c)": each(lambda a, b, c: (a & 65535) * (b >> 16 & 255) + (a >> 16) * (b >> 24) + c),
        "__vabsdiffu4(a, b)": by_part("u1", lambda a, b, c: abs(a.astype(int) - b)),
        "__vsadu4(a, b)": lambda a, b, c: abs(a.view("u1").astype(int) - b.view("u1")).reshape(-1, 4).sum(1),
        "__vaddss4(a, b)": by_part("i1", lambda a, b, c: np.clip(a.astype(int) + b, -128, 127)),
        "__vsub2(a, b)": by_part("u2", lambda a, b, c: a - b),
        "__viaddmin_s16x2(a, b, c)": by_part("i2", lambda a, b, c: np.minimum(a + b, c)),
        "[=] { bool high, low; __vibmin_u16x2(a, b, &high, &low); return 2 * high + low; }()": lambda a, b, c: (
            2 * (a >> 16 <= b >> 16) + (a & 65535 <= b & 65535)
        ),
        "__vadd2(a, b)": by_part("u2", lambda a, b, c: a + b),
        "__vmaxs2(a, b)": by_part("i2", lambda a, b, c: np.maximum(a, b)),
        "__vimin3_u16x2(a, b, c)": by_part("u2", lambda a, b, c: np.minimum(np.minimum(a, b), c)),
        "__ballot_sync(~0u, a & 1)": by_warp(lambda a: ballot(a & 1)),
        "__all_sync(~0u, a & 63) + 2 * __any_sync(~0u, !(a & 31))": by_warp(
            lambda a: (a & 63).all() + 2 * (~(a & 31).all())
        ),
        "__match_any_sync(~0u, a & 3)": by_warp(lambda a: [ballot(a & 3 == x & 3) for x in a]),
        "__match_all_sync(~0u, i / 48, &lane) & (lane ? 7 : 0)": lambda a, b, c: np.repeat([7, 0, 7, 7], 32),
        "__reduce_max_sync(~0u, a) + __reduce_xor_sync(~0u, a)": by_warp(
            lambda a: int(a.max()) + int(np.bitwise_xor.reduce(a))
        ),
        "__shfl_up_sync(~0u, a, 3, 8)": lambda a, b, c: np.where(LANE % 8 < 3, a, np.roll(a, 3)),
        "__shfl_sync(~0u, a, b, 16)": lambda a, b, c: a[np.arange(128) // 16 * 16 + b % 16],
    }.items():
        yield "uint32", "uint32", text, answer, 0
    for text, answer in {
        "abs(a) + __mulhi(b, c)": each(lambda a, b, c: abs(a) + (b * c >> 32)),
        "(signed char)(a >> 8) * (short)(b >> 16)": lambda a, b, c: (a << 16 >> 24) * (b >> 16),
        "(a < 0) != (b < 0) || c < 0 ? a : b": lambda a, b, c: np.where(((a < 0) != (b < 0)) | (c < 0), a, b),
        "__mul24(a, b)": lambda a, b, c: (a << 8 >> 8) * (b << 8 >> 8),
        "__sad(a, b, c)": each(lambda a, b, c: abs(a - b) + c),
        "__rhadd(a, b)": each(lambda a, b, c: (a + b + 1) >> 1),
        "__dp4a(a, b, c)": lambda a, b, c: (a.view("i1").astype(int) * b.view("i1")).reshape(-1, 4).sum(1) + c,
        "__viaddmax_s32_relu(a, b, c)": lambda a, b, c: np.maximum(np.maximum(a + b, c), 0),
        "__reduce_min_sync(~0u, a)": by_warp(np.min),
    }.items():
        yield "int32", "int32", text, answer, 0
    yield "int32", "int64", "c - 16ll * a", each(lambda a, b, c: c - 16 * a), 0
    yield "uint32", "int64", "(long long)a * b - c", each(lambda a, b, c: a * b - c), 0
    yield "int32", "int64", "(long long)a * b + c", each(lambda a, b, c: a * b + c), 0
    yield "int64", "int64", "__mul64hi(a, b) + llabs(c)", each(lambda a, b, c: (a * b >> 64) + abs(c)), 0
    yield "uint64", "uint64", "(unsigned __int128)a * b % (c | 1)", each(lambda a, b, c: a * b % (c | 1)), 0
    yield "uint64", "int32", "__clzll(a >> (b & 63))", each(lambda a, b, c: 64 - (a >> (b & 63)).bit_length()), 0


def reals():
    for kind, f, letter, ulp in (("float32", "f", "f", 2**-23), ("float64", "", "d", 2**-52)):
        for mode in ("rn", "rd", "ru", "rz"):
            yield kind, kind, f"__{letter}add_{mode}(a, b)", rounded(lambda a, b, c: a + b, mode), 0
            yield kind, kind, f"__{letter}mul_{mode}(a, b)", rounded(lambda a, b, c: a * b, mode), 0
            yield kind, kind, f"__{letter}div_{mode}(a, b)", rounded(lambda a, b, c: a / b, mode), 0
            yield kind, kind, f"__fma{f}_{mode}(a, b, c)", rounded(lambda a, b, c: a * b + c, mode), 0
        for text, answer in {
            "sqrt(fabs(a))": lambda a, b, c: np.sqrt(abs(a)),
            "1 / a": lambda a, b, c: 1 / a,
            "floor(a) + ceil(b) * 32 + rint(c) * 1024": lambda a, b, c: (
                np.floor(a) + np.ceil(b) * 32 + np.rint(c) * 1024
            ),
            "fmax(fmin(a, b), -c)": lambda a, b, c: np.maximum(np.minimum(a, b), -c),
            "copysign(trunc(a), b)": lambda a, b, c: np.copysign(np.trunc(a), b),
            "fmod(a * 1024, b)": lambda a, b, c: np.fmod(a * 1024, b),
            "ldexp(a, lane)": lambda a, b, c: np.ldexp(a, LANE),
            "isnan(log(a)) + 2 * isinf(b / (c > 0))": lambda a, b, c: (a < 0) + 2 * (c <= 0),
            "a > b ? a : c > 0 ? -INFINITY : INFINITY": lambda a, b, c: np.where(
                a > b, a, np.where(c > 0, -np.inf, np.inf)
            ),
            "a > b": lambda a, b, c: a > b,
        }.items():
            yield kind, kind, text, answer, 0
        for name, answer in {
            "exp(a)": np.exp,
            "exp2(a)": np.exp2,
            "expm1(a)": np.expm1,
            "log(fabs(a))": lambda x: np.log(abs(x)),
            "log10(fabs(a))": lambda x: np.log10(abs(x)),
            "log1p(fabs(a))": lambda x: np.log1p(abs(x)),
            "sin(a)": np.sin,
            "cos(a * 1099511627776)": lambda x: np.cos(x * 2**40),
            "tan(a)": np.tan,
            "asin(a / 8)": lambda x: np.arcsin(x / 8),
            "atan(a)": np.arctan,
            "sinh(a)": np.sinh,
            "tanh(a)": np.tanh,
            "cbrt(a)": np.cbrt,
            "rsqrt(fabs(a))": lambda x: abs(x) ** -0.5,
            "erf(a)": special.erf,
            "tgamma(fabs(a))": lambda x: special.gamma(abs(x)),
            "normcdfinv(fabs(a) / 16)": lambda x: special.ndtri(abs(x) / 16),
        }.items():
            yield kind, kind, name, lambda a, b, c, answer=answer: answer(a.astype(float)), 12 * ulp
        yield kind, kind, "pow(fabs(a), b)", lambda a, b, c: abs(a).astype(float) ** b, 8 * ulp
        yield kind, kind, "atan2(a, b) * hypot(a, c)", lambda a, b, c: np.arctan2(a, b) * np.hypot(a, c), 8 * ulp
        for whole in ("int16", "int32", "int64"):
            yield kind, whole, "a * 1024", lambda a, b, c: a * 1024, 0
        yield kind, "uint32", "a * 1073741824", lambda a, b, c: np.clip(a.astype(float) * 2**30, 0, 2**32 - 1), 0
        yield kind, "uint64", "fabs(a) * 1152921504606846976", lambda a, b, c: abs(a) * 2**60, 0
        yield kind, "int64", "llrint(a)", lambda a, b, c: np.rint(a), 0
        for real in ("float16", "float32", "float64"):
            yield kind, real, "a", lambda a, b, c: a, 0
    yield "float32", "float32", "__saturatef(a * b)", lambda a, b, c: np.clip(a * b, 0, 1), 0
    yield "float32", "float32", "(a * 1e-39f) / b", lambda a, b, c: a * np.float32(1e-39) / b, 0
    yield "float32", "float32", "__expf(a) + __sinf(b) + 2", lambda a, b, c: np.exp(a) + np.sin(b) + 2, 1e-5
    yield "float32", "int32", "__float2int_rd(a)", lambda a, b, c: np.floor(a), 0
    yield "float32", "bfloat16", "a", lambda a, b, c: a, 0
    yield "float32", "float32", "float(__nv_fp8_e4m3(a))", lambda a, b, c: a.astype(ml_dtypes.float8_e4m3fn), 0
    yield "float32", "float32", "float(__nv_fp8_e5m2(a))", lambda a, b, c: a.astype(ml_dtypes.float8_e5m2), 0
    yield "float64", "float32", "__double2float_rz(a)", lambda a, b, c: (a.view("u8") >> 29 << 29).view("f8"), 0
    for kind, ulp in (("float16", 2**-10), ("bfloat16", 2**-7)):
        for text, answer in {
            "a + b": lambda a, b, c: a + b,
            "a * -b": lambda a, b, c: a * -b,
            "__hfma(a, b, c)": lambda a, b, c: a.astype(float) * b.astype(float) + c.astype(float),
            "__hfma_relu(a, b, c)": lambda a, b, c: np.maximum(a.astype(float) * b.astype(float) + c.astype(float), 0),
            "__hmax(__habs(a), b)": lambda a, b, c: np.maximum(abs(a), b),
            "a < b ? a : c": lambda a, b, c: np.where(a < b, a, c),
            "hfloor(a)": lambda a, b, c: np.floor(a),
            "lane * 100": lambda a, b, c: LANE * 100,
            "__hgt2({a, b}, {c, c}).y": lambda a, b, c: b > c,
            "__hmul2({a, b}, {0.5f, 3.f}).y": lambda a, b, c: b.astype(float) * 3,
        }.items():
            pair = C_TYPES[kind] + "2"
            yield kind, kind, text.replace("{", pair + "{"), answer, 0
        yield kind, kind, "hexp(a) / hsqrt(__habs(b))", lambda a, b, c: np.exp(a) / np.sqrt(abs(b)), 3 * ulp
        yield kind, kind, "htanh(a)", lambda a, b, c: np.tanh(a), 2 * ulp
        yield kind, "float32", "a", lambda a, b, c: a, 0
        yield kind, "int32", "a", lambda a, b, c: a.astype(float), 0


# (input type, output type, expression, answer, relative tolerance)
EXPRESSIONS = [*integers(), *reals()]


def source():
    lines = [
        f"MAP(map_{index}, {C_TYPES[kind]}, {C_TYPES[result]}, {text})"
        for index, (kind, result, text, _, _) in enumerate(EXPRESSIONS)
    ]
    return "\n".join(['#include "operators.cu"', *lines])
