"""The empirical numbers in a profile, each with its source. They cannot be keys: a profile serves every GPU.

Budgets of samples, which only trade time for noise, stand beside their code.
"""

# Cycles of L1's tag stage for each further line of a request. Its four banks are hashed, so lines at scattered
# addresses collide more than those a power of two apart. From the wavefronts that Nsight Compute counts on our H200 for
# micro_stride_128b and binary_search.
TAG_CYCLES_STRIDED, TAG_CYCLES_SCATTERED = 0.27, 0.43

# A request's wavefronts that pass within its issue interval: four sub-cores take turns at one load-store unit.
QUEUED_WAVEFRONTS = 4

# Registers lie in two banks, by the parity of their number (Jia et al., 2018), and the operands of two neighbouring
# instructions are fetched together, which agrees with micro_throughput_fp32 on our H200.
REGISTER_BANKS, FETCHED_TOGETHER = 2, 2

# The latencies, in cycles, that the compiler's stall counts allow for: read off its code for chains of one instruction.
COMPILED_LATENCIES = {"fp32": 4, "imad": 4, "alu": 4, "fp64": 8}

# The warps of a `wgmma`, one on each sub-core of the SMs that have it (NVIDIA's PTX manual).
GROUP_WARPS = 4

# The fewest cycles of a `tcgen05.mma` on a B200, read from FlashGPU-Sim's calibration table. Those beyond this floor
# are its operands' wavefronts, so it counts as so many of them.
FEWEST_TCGEN05_WAVEFRONTS = 39

# Instructions after which a load or store has surely read its registers: twice `sm.release_latency`, at one a cycle.
LONGEST_HOLD = 32

# Requests that a warp can have in flight: a scoreboard counts to 63 (Huerta et al., 2025).
LARGEST_BURST = 64

# A block ends with its longest warp, so a warp's waits count by this power of its length over that warp's. Half of
# the weight is gone at 89% of the length. Chosen on the irregular applications of our H200.
CRITICAL_WARP_POWER = 6

# The share of a block's waits that are in phase, from which its warps count as waiting for each other's loads. Chosen
# on the applications of our H200: those that load tiles between barriers lie above it, and the others below.
WAITING_TOGETHER = 0.3

# Blocks that start at about the same time: a round of today's largest GPUs, which have 108 to 144 SMs.
ROUND_OF_BLOCKS = 128

# Bytes of a typical partial store: one 32-bit word.
SMALLEST_STORE = 4

# Consecutive bytes that lie in one slice of L2. On an H100, atomics on 128 to 512 bytes take turns, and those on 1 KiB
# and 2 KiB run two and four at a time (HeCBench's atomicPerf and bincount; histogram_global on our H200 agrees).
SLICE_INTERLEAVE = 512

# Lines in which L1 joins a warp's successive stores. Stores of 3 and 6 lines each are joined (L2's hit rates for
# HeCBench's rodrigues and cross), and those of 14 are not (the sectors that particles_aos writes to L2, on our H200).
STORE_BUFFER_LINES = 8
# Bytes a lane. The hit rates of HeCBench's fma show that its stores of floats are joined, and those of halves are not.
SMALLEST_JOINED_STORE = 4

# Bytes of unexecuted code that a jump must skip to leave what has been prefetched: two lines of 128. Assumed.
CODE_GAP = 256

# Waits within which accesses to one granule find its DRAM page still open, and the reuse distance, in bytes, from which
# an access is taken to go to DRAM in that count: half of the smallest L2 that was measured. Both are assumed.
OPEN_PAGE_WAITS, DISTANT_BYTES = 2, 2 << 20
