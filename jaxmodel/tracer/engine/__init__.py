"""Runs a kernel's machine code on the CPU, and records what it does.

Each form of instruction is compiled to a native function the first time that any kernel reaches it. A kernel is then
only an array of records, each with its form's function and its own operands, and each function jumps to the next.
So the time spent compiling grows with the forms that run, which are few and are cached, and not with the kernel.
"""

from jaxmodel.tracer.engine.execution import MAX_STEPS, Execution, Outcome
from jaxmodel.tracer.engine.program import Program
from jaxmodel.tracer.engine.services import uses_heap

__all__ = ["MAX_STEPS", "Execution", "Outcome", "Program", "uses_heap"]
