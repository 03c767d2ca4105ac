"""Runs whole programs: a stand-in for the CUDA runtime hands each of their calls to Python."""
