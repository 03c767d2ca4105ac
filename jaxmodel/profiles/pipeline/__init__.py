"""The order of work: many traces on all cores, each by the way that suits its size, in one pass over its chunks."""
