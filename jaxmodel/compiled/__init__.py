"""Runs a JAX function of one kernel and one design on many of each, as native code. Nothing here knows of GPUs.

The model is thousands of operations on a few numbers each. XLA is made for a few operations on large arrays: it takes
many seconds to compile the model, and spends most of a run moving data. So the function's jaxpr is unrolled into
operations on single numbers, and LLVM makes those the body of one loop, with a design in each vector lane.

    mapping ──▶ routines ──▶ unrolling ──▶ scalars ──▶ loops

JAX still does all the tracing and differentiating, and XLA runs whatever cannot be unrolled.
"""
