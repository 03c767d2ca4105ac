"""Traces kernels without a GPU: compiles them with NVIDIA's tools, and runs their machine code on the CPU."""
