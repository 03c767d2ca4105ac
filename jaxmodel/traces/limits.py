"""Sizes past which input is refused. Each lies well above what a real kernel gives."""

LINE_BYTES = 1 << 20
HEADER_LINES = 1000
GRID = (2**31 - 1, 65535, 65535)  # CUDA's own limits
BLOCKS = 2**40
BLOCK_THREADS = 2048
REGISTERS = 1024
SHARED_BYTES = 1 << 30
BLOCK_STEPS = 50_000_000  # warp instructions in one block
BLOCK_BYTES = 600 << 20  # one block, decoded
CODE_ROWS = 1_000_000  # distinct instructions in one kernel
OPERANDS = 64
