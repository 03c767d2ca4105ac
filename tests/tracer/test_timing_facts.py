"""What the profile makes of the facts that only the tracer's traces hold."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import jaxmodel as jm
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.isa.opcodes import PIPES

SOURCE = """
__constant__ float table[32];
extern "C" __global__ void look_up(float* out, int spread) { out[threadIdx.x] = table[threadIdx.x % spread]; }
extern "C" __global__ void chain(float* out) {
  float x = out[0];
#pragma unroll
  for (int i = 0; i < 500; i++) x = x * x + 1;
  out[0] = x;
}
"""
GPU = jm.gpu("h200")


def test_an_indexed_constant_load_takes_a_turn_for_each_address():
    traces = [jm.trace(SOURCE, "look_up", 1, 32, ["zeros:float32:32", spread]) for spread in (1, 20)]
    one, twenty = jm.profile(traces).arrays.demand.pipes[:, PIPES.index("constant")]
    assert twenty - one == 19


@pytest.fixture(scope="module")
def chain():
    return jm.trace(SOURCE, "chain", 1, 32, ["zeros:float32:1"])


def with_column(trace, name, change):
    """The trace, with a column of its code changed."""

    def chunks():
        for chunk in trace.chunks():
            index, opcodes = chunk.code.schema.get_field_index(name), np.array(chunk.code["opcode"].to_pylist())
            values = pa.array(change(chunk.code[name].to_numpy(zero_copy_only=False), opcodes), chunk.code[name].type)
            yield replace(chunk, code=chunk.code.set_column(index, name, values))

    return replace(trace, chunks=chunks, digest=lambda: trace.digest() + name)


def test_stall_counts_set_the_pace_and_follow_the_latency_key(chain):
    stalled = with_column(chain, "stall", lambda stall, opcode: np.where(opcode == "FFMA", 13, stall))
    for latency in (4, 8):
        plain, slow = jm.predict([chain, stalled], GPU.set({"pipes.fp32.latency": latency})).cycles
        assert slow - plain == pytest.approx(500 * (1 + 3 * latency - latency), rel=0.02)


def test_a_scoreboard_is_awaited_even_where_no_register_shows_it(chain):
    blind = with_column(chain, "sources", lambda sources, opcode: [[] for _ in sources])
    assert jm.profile(blind).arrays.paths.mean[0, 1, PATH_EVENTS.index("memory")] == 1
