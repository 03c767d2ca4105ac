"""Traces a kernel without a GPU: compiles it with NVIDIA's tools, and interprets its sm_90 machine code in NumPy."""
