"""The GPU that instructions act on: its state in memory, and the native routines that they share."""
