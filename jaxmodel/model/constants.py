"""The numbers in the model's equations that are not hardware keys, each with its source."""

# Powers of the norms that stand for a maximum. Two equal parts take 2^(1/power) times as long as one.
# 4% more: micro_throughput_fp32_int, which fills two pipes and the scheduler at once, on our H200.
PIPES_NORM = 16
# 9% more: the best power of two on the applications of our H200.
OVERLAP_NORM = 8
# L2 starts to write back a little before its dirty share is full: micro_dram_write and the stencils, on our H200.
WRITE_BACK_NORM = 8
# The share of L2 that a kernel fills before anything is evicted: the DRAM writes of HeCBench's read-only kernels.
FIRST_EVICTIONS = 1 / 3

# The largest of S normal variables lies about sqrt(1.5 ln S) deviations above their mean, for S from 10 to 1,000
# (Blom's approximation gives 1.54, 2.50 and 3.23 for 10, 100 and 1,000).
EXTREME_OF_SUMS = 1.5

# Warps that are served in one burst finish evenly over half of it, so on average they wait this share for the last.
# It moves cycles to `sync` in the stack, and agrees with the barrier stalls that Nsight Compute counts on our H200.
BURST_WAIT = 1 / 4

# The logarithm of the factor within which four of five measurements fall, for the published models on HeCBench's
# kernels (bench/accuracy.py). Any model that states no interval of its own gets this one.
UNFITTED_HALF_WIDTH = 0.35

# The cycles of a miss that are spent inside the SM, at the core's clock: a hit takes as many on our H200.
THROUGH_L1 = 33

# Round figures for a lone warp, from the fitted specs. They only weigh its misses against the rest of its life.
TYPICAL_CYCLES = {"instruction": 5, "hit": 33, "miss": 500}

# The most SMs whose first blocks start in step: the largest die built so far has this many. With no such limit, each
# further SM would put more of a grid in step, and slow it.
SMS_IN_STEP = 144

# A job that finds a unit busy waits for half a job's length, if all are equally long (Pollaczek and Khinchine).
EQUAL_JOBS_BURSTINESS = 0.5
