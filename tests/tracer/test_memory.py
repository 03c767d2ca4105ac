from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.tracer.memory import PAGE, PAGE_BITS, START, GlobalMemory


@given(st.lists(st.tuples(st.integers(1, 5 * PAGE), st.sampled_from([0, 100, PAGE]), st.integers(-8, 8)), max_size=30))
def test_the_table_admits_exactly_the_live_allocations(requests):
    memory, live = GlobalMemory(), {}
    first = memory.reserve("first", 1)
    memory.free(first)

    def admits(address):
        return address - START < memory.ends[address - START >> PAGE_BITS]

    for size, margin, victim in requests:
        allocation = memory.reserve("array", size, margin)
        assert not allocation.data.any()
        allocation.data[:], live[allocation] = 1, margin
        if 0 <= victim < len(live):
            memory.free(gone := list(live)[victim])
            del live[gone]
            assert not admits(gone.address) and memory.find(gone.address) is None
        for other, slack in live.items():
            end = other.address + len(other.data)
            assert other.data.all() and memory.find(end - 1) is other
            assert admits(other.address - slack) and admits(end + slack - 1) and not admits(end + slack)
    memory.clear()
    assert memory.reserve("all of them again", 200 * PAGE).address == first.address
