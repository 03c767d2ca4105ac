"""What a trace keeps of the cubin."""

import pytest

import jaxmodel as jm
from jaxmodel.traces.schema import DETAILS, IN_REGISTER, PREDICATE, UNIFORM_PREDICATE, UNIFORM_REGISTER

UR, P, UP = UNIFORM_REGISTER, PREDICATE, UNIFORM_PREDICATE
SOURCE = """#include "helper.h"
__constant__ float table[64];
__global__ void k(const float* in, float* out) {
  __shared__ float tile[64];
  unsigned place = __cvta_generic_to_shared(tile + 2 * threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;" ::"r"(place), "l"(in + threadIdx.x));
  asm volatile("bar.sync 3, 32;" ::: "memory");
  float x = in[threadIdx.x];
  out[threadIdx.x] = root(x) + table[threadIdx.x + 2] + tile[threadIdx.x];
}
"""


def row(text):
    from jaxmodel.tracer.compile import sass
    from jaxmodel.tracer.listing import Listing

    return Listing(sass.parse(f"  /*0000*/ {text} ;", "k")).code.instructions[0]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "helper.h").write_text("\n__device__ float root(float x) { return __log2f(x); }")
    (folder / "k.cu").write_text(SOURCE)
    return jm.trace(folder / "k.cu", args=["ones:float:32", "zeros:float:32"])


def named(trace, name):
    return [row for row in next(trace.chunks()).code.to_pylist() if row["opcode"].split(".")[0] == name]


@pytest.mark.parametrize(
    ("text", "destinations", "sources"),
    [
        ("@!P2 IADD3 R4, P0, R6, UR5, RZ", (4, P), (6, UR + 5, P + 2)),
        ("IADD3.X R5, R0, UR6, RZ, P0, !PT", (5,), (0, UR + 6, P)),
        ("ISETP.GE.AND.EX P0, PT, R1, R2, P3, P0", (P,), (1, 2, P + 3, P)),
        ("UISETP.GE.AND UP0, UPT, UR4, UR5, UPT", (UP,), (UR + 4, UR + 5)),
        ("PLOP3.LUT P2, PT, P1, P3, UP0, 0x80, 0x0", (P + 2,), (P + 1, P + 3, UP)),
        ("SHFL.DOWN P1, R2, R4, 0x1, 0x1f", (2, P + 1), (4,)),
        ("VOTE.ANY R0, PT, P1", (0,), (P + 1,)),
        ("ATOMG.E.ADD PT, R7, [R2.64+UR4], R9", (7,), (2, 9, UR + 4)),
        ("STG.E desc[UR4][R2.64], R5", (), (2, 5)),
        ("@P0 BRA P1, 0x40", (), (P + 1, P)),
        ("RET.REL.NODEC R20 0x0", (), (20,)),
        ("R2P PR, R3, 0x5", (P, P + 2), (3,)),
        ("LDC R4, c[0x3][R2+0x8]", (4,), (2,)),
    ],
)
def test_registers_have_their_true_roles(text, destinations, sources):
    assert (row(text).destinations, row(text).sources) == (destinations, sources)


def test_guards_barriers_and_constants():
    assert [row(text).details.guard for text in ("@!P2 EXIT", "@UP1 UMOV UR4, 0x1", "EXIT")] == [P + 2, UP + 1, -1]
    barriers = [row(text).details for text in ("BAR.SYNC 0x0", "BAR.ARV 0x2, 0x40", "BAR.SYNC R1, R2", "NOP")]
    assert [(b.barrier, b.barrier_threads) for b in barriers] == [(0, 0), (2, 64), (IN_REGISTER,) * 2, (-1, -1)]
    assert row("FADD R1, R1, -c[0x3][0x1c]").details[-2:] == (3, 0x1C)


def test_reuse_bits_are_the_disassemblers(cubin):
    from jaxmodel.tracer.compile import cubin as cubins
    from jaxmodel.tracer.compile import sass

    content = cubin("linear_algebra")
    name = next(name for name in cubins.read(content, "k").kernels if "register_blocked" in name)
    code = cubins.read(content, "k").data(f".text.{name}")
    listing = sass._listing(content, ("-gi",)).partition(f".text.{name}:")[2].partition(".section")[0]
    products = [found for line in listing.splitlines() if (found := sass._LINE.match(line)) and found[3] == "FFMA"]
    printed = [sum(("reuse" in x) << slot for slot, x in enumerate(found[4].split(",")[1:])) for found in products]
    assert any(printed)
    assert [sass.Control.of(code, int(found[1], 16)).reuse for found in products] == printed


def test_the_first_use_of_a_slow_result_waits_for_its_scoreboard(trace):
    code = next(trace.chunks()).code.to_pylist()
    for name in ("LDG", "MUFU"):
        (slow,) = named(trace, name)
        later = code[code.index(slow) + 1 :]
        use = next(place for place, row in enumerate(later) if slow["destinations"][0] in row["sources"])
        assert any(row["wait_mask"] >> slow["write_scoreboard"] & 1 for row in later[: use + 1])
    assert {row["write_scoreboard"] for row in named(trace, "FADD")} == {-1}
    assert all(1 <= row["stall"] <= 15 for row in code)


def test_files_lines_barriers_and_the_addresses_of_copies_and_constants(trace):
    (chunk,) = trace.chunks()
    assert [
        (row["file"].rpartition("/")[2], row["line"]) for name in ("LDG", "MUFU") for row in named(trace, name)
    ] == [
        ("k.cu", 8),
        ("helper.h", 2),
    ]
    assert [(row["barrier"], row["barrier_threads"]) for row in named(trace, "BAR")] == [(3, 32)]

    def lanes(table, name):
        opcodes = [chunk.code["opcode"][code].as_py() for code in chunk.steps["code"].to_pylist()]
        (access,) = (row for row in table.to_pylist() if opcodes[row["step"]].startswith(name))
        return [access["base"] + offset for offset in chunk.patterns["offsets"][access["pattern"]].as_py()]

    assert lanes(chunk.shared_addresses, "LDGSTS") == [*range(0x400, 0x500, 8)]
    assert lanes(chunk.addresses, "LDGSTS") == lanes(chunk.addresses, "LDG.")
    assert lanes(chunk.addresses, "LDC") == [*range(8, 136, 4)]


def test_all_of_it_is_stored(trace, tmp_path):
    first, second, text = jm.open_traces(jm.convert([trace, trace, "example:saxpy"], tmp_path / "stored"))
    assert (second.launch, [*first.chunks()], [*second.chunks()]) == (trace.launch, *[[*trace.chunks()]] * 2)
    assert not any(next(first.chunks()).code[name].null_count for name in DETAILS.names)
    code = next(text.chunks()).code
    assert {code[name].null_count for name in DETAILS.names} == {len(code)}
    assert (text.launch.stream, text.launch.gpu) == (None, None)
