"""Reuse distances, from which follow the hits of a cache of any size."""
