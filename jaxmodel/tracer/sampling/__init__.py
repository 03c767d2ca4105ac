"""Which blocks stand for a grid that is too large to record whole, and whether they can be trusted to."""
