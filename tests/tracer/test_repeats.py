"""Skipping launches never changes what memory holds."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxmodel.tracer.memory import GlobalMemory
from jaxmodel.tracer.runtime.repeats import Outcome, Repeats

ARRAYS = st.integers(0, 2)  # the host may write the last without saying so
STEPS = st.tuples(st.sampled_from(["copy", "add", "half", "indirect", "fill", "look"]), ARRAYS, ARRAYS)


def kernel(kind, arrays, source, target):
    """Returns the arrays that it read. Few values, so that contents come back."""
    if kind == "indirect":  # its footprint depends on the data
        chosen = int(arrays[source][0]) % 3
        arrays[target][:] = (arrays[chosen] + 1) % 3
        return [source, chosen]
    if kind == "add":
        arrays[target][:] = (arrays[target] + arrays[source] + 1) % 3
        return [source, target]
    arrays[target][: 1 if kind == "half" else 2] = arrays[source][1]
    return [source]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.lists(STEPS, min_size=1, max_size=4), st.integers(1, 12)), max_size=4))
def test_against_running_every_launch(loops):
    memory = GlobalMemory()
    repeats, allocations = Repeats(memory), [memory.reserve("array", 2) for _ in range(3)]
    repeats.exposed.add(allocations[2])
    arrays, expected = [allocation.data for allocation in allocations], np.zeros((3, 2), np.uint8)

    def launch(kind, source, target):
        def execute():
            for index in kernel(kind, arrays, source, target):
                memory.read[allocations[index].pages.start] = 1
            memory.written[allocations[target].pages.start] = 1
            return Outcome(None, b"")

        return repeats.replay((kind, source, target), traced=False) or repeats.run((kind, source, target), [], execute)

    for kind, source, target in [step for body, count in loops for step in body * count] + [("look", 0, 0)]:
        if kind == "look":
            repeats.settle()
            np.testing.assert_array_equal(arrays, expected)
        elif kind == "fill":
            if target != 2:
                repeats.settle()
                repeats.changed(allocations[target])
            arrays[target][:] = expected[target] = source, 1
        else:
            launch(kind, source, target)
            kernel(kind, expected, source, target)
        np.testing.assert_array_equal(arrays[2], expected[2])
