"""Ranks the variants of a kernel."""
