"""The engine itself: long and endless runs, the driver's functions, counts, and code for other CPUs."""

import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel.traces import limits

T = np.arange(32, dtype=np.int32)


def execution(content, kernel, grid, args, **settings):
    from jaxmodel.tracer import arguments, devices, loader
    from jaxmodel.tracer.compile import cubin, sass, signatures
    from jaxmodel.tracer.compile.assembler import Module
    from jaxmodel.tracer.engine import Execution, Program
    from jaxmodel.tracer.memory import GlobalMemory

    module, binary, device, memory = (
        Module("k", content),
        cubin.read(content, "k"),
        devices.device("h100"),
        GlobalMemory(),
    )
    chosen = binary.kernel(signatures.choose(module, binary.kernels, kernel))
    parameters = arguments.pack(chosen.name, signatures.parameters(module, chosen), args, memory)
    launch = loader.describe(chosen, device, (grid, 1, 1), (32, 1, 1), 0, "k")
    loaded = loader.Loaded(binary, memory)
    program = Program(sass.disassemble(module, chosen, loaded.address))
    return Execution(program, loaded.image(chosen, launch, device, parameters), **settings)


def test_collectives_join_lanes_from_different_places(cubin, version):
    values, seen = np.random.default_rng(0).integers(0, 99, 96, np.int32), np.zeros((3, 32), np.int32)
    v, odd = values[:32].copy(), T % 2 == 1
    jm.trace(cubin("engine", version), "two_places", 1, 32, [values, seen])
    assert (seen[0] == np.where(odd, v[T ^ 1] + 7, v[T ^ 1] * 15)).all()
    votes, keys = np.where(odd, v & 1, v & 2) != 0, np.where(odd, v & 1, v & 3)
    masks = np.packbits([np.tile(votes, (32, 1)), keys == keys[:, None]], -1, "little").view(np.int32)[..., 0]
    assert (seen[1:] == np.where(odd, masks, ~masks)).all()


def test_threads_may_skip_a_barrier_on_their_way_out(cubin, version):
    jm.trace(cubin("engine", version), "barrier_in_a_branch", 1, 64, [out := np.zeros(64, np.int32), 40])
    assert out.tolist() == [*range(39, -1, -1), *[-1] * 24]


def executed(trace, prefix):
    (chunk,) = trace.chunks()
    opcodes = np.array(chunk.code["opcode"].to_pylist())[chunk.steps["code"].to_pylist()]
    return np.char.startswith(opcodes, prefix).sum()


def test_warps_spoil_each_others_swaps(cubin):
    """Each round lets one thread of the block through, and not one of each warp."""
    trace = jm.trace(cubin("engine"), "shared_sum", 1, 128, [total := np.zeros(1)])
    assert total[0] == sum(range(129))
    assert executed(trace, "ATOMS.CAST") == 32 + 64 + 96 + 128


def test_all_resident_blocks_read_before_a_swap_lands(cubin):
    """So all fail once. Then the winners come in no order, and each leaves about half of the rest."""
    trace = jm.trace(cubin("engine"), "swapped_maximum", 500, 32, [most := np.zeros(1, np.int32)])
    assert most[0] == 500 * 32
    assert 2 * 500 <= executed(trace, "ATOMG.E.CAS") < 6 * 500


def test_a_flag_passes_one_block_a_round_while_the_rest_poll(cubin):
    trace = jm.trace(cubin("engine"), "relay", 100, 1, [flags := np.eye(1, 101, dtype=np.int32)])
    assert flags.all()
    assert executed(trace, "ATOMG") == pytest.approx(sum(range(101)), rel=0.1)


def test_printf(cubin, capsys, version):
    jm.trace(cubin("engine", version), "formats", 1, 2, [np.frombuffer(b"text\0", np.int8)])
    assert capsys.readouterr().out.splitlines() == [
        f"{-t}|    7|ff  |-1099511627776|a|+1.00|2.000000e+100|own{t}|te|  4|4464|100%" for t in range(2)
    ]


def test_malloc_and_free(cubin):
    jm.trace(cubin("engine"), "heap_lists", 1, 32, [sums := np.zeros(32, np.int32)])
    assert (sums == T.cumsum()).all()


def test_infinite_doubles_keep_their_bits(cubin):
    jm.trace(cubin("engine"), "infinities", 1, 3, [x := np.array([0, np.inf, 1])])
    assert x.tolist() == [-np.inf, np.inf, 0]


def test_a_counted_loop_may_be_long_and_its_block_large(cubin, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1 << 20)  # of a block in a file of text
    rounds, x = 600_000, np.zeros(32, np.uint32)
    (chunk,) = jm.trace(cubin("engine"), "counted", 1, 32, [x, rounds]).chunks()
    assert len(chunk.steps) > 3 * rounds
    assert (x == (pow(3, rounds, 2**33) - 1) // 2).all()


@pytest.mark.parametrize("blocks", [1, 50])
def test_an_endless_wait_is_seen_long_before_the_budget(cubin, blocks):
    with pytest.raises(jm.InputError, match=r"faults.cu:\d+: an endless loop or wait: the threads repeat themselves"):
        jm.trace(cubin("faults"), "waiting", blocks, 40, ["zeros:int:1"], max_steps=10**12)


def test_a_recording_has_a_limit(cubin, monkeypatch):
    monkeypatch.setattr("jaxmodel.tracer.engine.execution.RECORDING_BYTES", 1 << 20)
    with pytest.raises(jm.InputError, match="trace a shorter run"):
        jm.trace(cubin("faults"), "endless", 1, 32, ["zeros:uint32:2"])


def test_a_tick_can_end_an_endless_launch(cubin):
    def tick():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        execution(cubin("faults"), "endless", 1, [np.zeros(2, np.uint32)], tick=tick, max_steps=10**12).run(range(1))


def test_each_block_counts_the_same_with_or_without_recording(cubin):
    launch, blocks = execution(cubin("engine"), "counted", 9, [np.zeros(32, np.uint32), 1000]), np.array([0, 3, 6])
    plain, recorded = launch.run(blocks), launch.run(blocks, record=True)
    assert plain.runs is None
    assert plain.instructions.tolist() == recorded.instructions.tolist() == recorded.runs.length.tolist()
    first, second = np.diff(plain.instructions)
    assert first == second >= 3 * 3000
    assert len(recorded.runs.steps.patterns) == 1


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"])
def test_code_for_the_plainest_cpus_needs_only_the_c_library(triple):
    """LLVM calls its own run-time library for what a CPU lacks, and Python has not loaded that."""
    import ctypes
    import io

    from elftools.elf.elffile import ELFFile
    from llvmlite import binding as llvm

    from jaxmodel.native import linking
    from jaxmodel.tracer.compile import sass
    from jaxmodel.tracer.engine import handlers

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    listing = [
        "FFMA.RM R0, R1, R2, R3",
        "F2F.F16.F64 R0, R2",
        "FRND R0, R1",
        "SHFL.IDX PT, R0, R1, R2, 0x1f",
        "LDG.E R0, [R2]",
    ]
    for instruction in sass.parse("\n".join(f"/*0000*/ {text} ;" for text in listing), "k"):
        handler, _ = handlers.write_handler(instruction)
        symbols = ELFFile(io.BytesIO(linking.machine_code(handler, machine))).get_section_by_name(".symtab")
        needed = {symbol.name for symbol in symbols.iter_symbols() if symbol["st_shndx"] == "SHN_UNDEF"}
        needed -= {"", *(callee.symbol for callee in handler.callees)}
        assert all(hasattr(ctypes.CDLL("libm.so.6"), name) for name in needed), instruction.opcode
        assert not needed & {"roundeven", "roundevenf"}  # which older C libraries lack
