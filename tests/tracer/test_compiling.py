"""Ordinary source files go in: with flags, a later standard, or host code that does not compile."""

import numpy as np
import pytest

import jaxmodel as jm

KERNEL = "__global__ void k(int* out) { *out = VALUE; }\n"
OLD_PROGRAM = """#include <cublas_v2.h>
#include "timing.h"
extern "C" { cublasHandle_t handle; }
namespace app {
struct Cell {
  int value = 5;
  __device__ int get() const { return value; }
  void upload() { cublasSetVector(1, 4, "}", 1, &value, 1); }
};
void multiply(cublasHandle_t with) { cublasSgemm(with); }
__global__ void k(int* out) { *out = Cell().get() + (int)(half)2.f; }
}
int main() {
  app::multiply(handle);
  app::k<<<1, 1>>>(nullptr);
  return wait();
}
"""


def result(program, **options):
    jm.trace(program, args=[out := np.zeros(1, np.int32)], **options)
    return out[0]


def test_flags_reach_the_compiler_and_the_assembler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my value.h").write_text("struct Once {};\n#define VALUE ({ int x[40]; SPREAD })")
    spread = "for (int i = 0; i < 40; i++) x[i] = ((volatile int*)out)[0]; int s = 3; for (int y : x) s = s * y + 7; s;"
    options = {"args": [out := np.zeros(1, np.int32)], "defines": {"SPREAD": spread}}
    text = KERNEL.replace("VALUE", "VALUE + __cplusplus / 100") + "int main() { cudaThreadExit(); }"
    trace = jm.trace(text, flags="-include 'my value.h' -std=c++14 -Xptxas -maxrregcount=24 -O3", **options)
    assert (out[0], trace.launch.registers <= 24) == (7 + 2014, True)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-arch=sm_80", "--gpu chooses the architecture"),
        ("--no-such", "Unknown option '--no-such'"),
        ("'", "quotation"),
    ],
)
def test_wrong_flags(flags, expected):
    with pytest.raises(jm.InputError, match=expected):
        result(KERNEL, flags=flags)


def test_a_later_standard_needs_no_flag():
    program = (
        "template <class T> concept Small = sizeof(T) < 8;\ntemplate <Small T> __global__ void k(T* p) { *p = 2; }"
    )
    assert result(program, kernel="k<int>") == 2


def test_host_code_that_does_not_compile_is_left_out(tmp_path):
    (tmp_path / "timing.h").write_text("inline int wait() { return cudaThreadSynchronize(); }\n")
    (tmp_path / "old.cu").write_text(OLD_PROGRAM)
    trace = jm.trace(tmp_path / "old.cu", "app::k", args=[out := np.zeros(1, np.int32)])
    assert out[0] == 7
    assert {row["line"] for row in next(trace.chunks()).code.to_pylist() if row["opcode"].startswith("STG")} == {11}


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("void f() { gone(); }\nstruct S { flaot x; int y; };\n#define VALUE sizeof(S)", ':2: .* "flaot" is undefined'),
        ('#include "settings.h"', ":1: .*settings.h: No such file.* -I"),
    ],
)
def test_nothing_that_a_kernel_may_need_is_left_out(start, expected):
    with pytest.raises(jm.InputError, match=expected):
        result(f"{start}\n{KERNEL}")


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("int f(int x) { return bad; } ", "int f(int x) { }"),
        ("bad f(int x) { }", ""),
        ("bad g = {1, 2};", ""),
        ("auto g = [](int) { return bad; };", ""),
        ("constexpr int f() { return bad; }", None),
        ("__attribute__((device)) int f() { return bad; }", None),
        ("struct S { bad x; __attribute__((device)) int f() { return 1; } };", None),
        (
            "namespace a { template <class T = int> void f() { bad('}'); } }",
            "namespace a { template <class T = int> void f() { } }",
        ),
    ],
)
def test_what_is_left_out(line, left):
    from jaxmodel.tracer.compile import host_code

    text = f'# 1 "a.cu"\nvoid before() {{ good(); }}\n{line}\nint after;\n'
    lines = host_code.leave_out(text, [("a.cu", 2)]).text.splitlines()
    assert [" ".join(kept.split()) for kept in lines[1:]] == [
        "void before() { good(); }",
        line if left is None else left,
        "int after;",
    ]


def test_a_file_that_flags_include_sees_the_macros(tmp_path):
    (tmp_path / "first.h").write_text("#ifndef N\n#define N 1\n#endif\nconstexpr int TWICE = 2 * N;\n")
    source, out = "__global__ void k(int* out) { *out = TWICE; }", np.zeros(1, np.int32)
    jm.trace(source, args=[out], defines={"N": 4}, flags=["-include", str(tmp_path / "first.h")])
    assert out[0] == 8


def test_a_function_of_another_file_is_named():
    with pytest.raises(jm.InputError, match=r"calls other\(int\), which another file defines"):
        jm.trace("__device__ int other(int);\n__global__ void k(int* x) { *x = other(*x); }", args=["ones:int:1"])


def test_lines_of_two_files_of_one_name_stay_apart(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/k.cu").write_text("__device__ void put(int* x) { *x = 7; }\n")
    (tmp_path / "k.cu").write_text('#include "inner/k.cu"\n__global__ void k(int* x) { put(x); }\n')
    code = next(jm.trace(tmp_path / "k.cu", args=["zeros:int:1"]).chunks()).code.to_pylist()
    assert ["*x = 7" in row["text"] for row in code if row["opcode"].startswith("STG")] == [True]
