"""Grids whose blocks are shifted copies of each other, so that a few of them tell the reuse of all."""
