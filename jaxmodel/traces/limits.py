"""Sizes past which input is refused. Each lies well above what a real kernel gives."""

LINE_BYTES = 8 << 20  # a TMA copy lists every element
HEADER_LINES = 1000
GRID = (2**31 - 1, 65535, 65535)  # CUDA's own limits
BLOCKS = 2**40
BLOCK_THREADS = 2048
REGISTERS = 1024
SHARED_BYTES = 1 << 30
BLOCK_STEPS = 50_000_000  # warp instructions in one block
BLOCK_BYTES = 400 << 20  # one block, decoded
CODE_ROWS = 1_000_000  # distinct instructions in one kernel
OPERANDS = 64
TRANSFER_BYTES = 1 << 20  # one TMA copy

# PPT-GPU's files
LITERAL_BYTES = 16 << 20  # app_config.py
TASK_LIST_BYTES = 64 << 20
TASKS = 4_000_000  # one thread's instructions
REPEATED_STEPS = 10**10  # one block's instructions, times the grid
