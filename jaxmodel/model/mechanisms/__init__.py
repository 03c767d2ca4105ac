"""What costs time on a GPU. Each file is one mechanism: a function from a `Context` to terms."""

from jaxmodel.model.mechanisms import (
    asynchronous,
    control,
    crossbar,
    dram,
    fetch,
    host,
    l1,
    l2,
    launch,
    pipes,
    slices,
    waits,
)

MECHANISMS = tuple(
    module.terms
    for module in (launch, fetch, control, pipes, waits, l1, crossbar, l2, slices, dram, host, asynchronous)
)
