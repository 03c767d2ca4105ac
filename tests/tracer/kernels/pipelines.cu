// Kernels whose time is known on paper.
#include "hopper.cuh"

// Each step is 16 dependent multiply-adds.
__device__ float chain(float x, int steps) {
#pragma unroll 1
  for (int i = 0; i < steps; i++)
    for (int j = 0; j < 16; j++) PTX("fma.rn.f32 %0, %0, %0, %0;" : "+f"(x));
  return x;
}

// Two groups of two warps, each with a barrier of its own. One has a long phase while the other has a short one.
__global__ void groups(float* x, int first_rounds, int second_rounds) {
  int group = threadIdx.x / 64;
  float own = x[0];
  for (int i = 0; i < (group ? second_rounds : first_rounds); i++) {
    own = chain(own, (i + group) % 2 ? 20 : 1);
    PTX("bar.sync %0, 64;" ::"r"(group + 1));
  }
  x[threadIdx.x] = own;
}

// The first warp loads 128 bytes a round, and the second works on them.
__global__ void pipeline(const float* in, float* out, int rounds, int stages, int producing, int consuming) {
  __shared__ __align__(128) float buffers[4][32];
  __shared__ Barrier full[4], empty[4];
  if (threadIdx.x < 4) full[threadIdx.x].init(1), empty[threadIdx.x].init(1);
  __syncthreads();
  if (threadIdx.x % 32) return;
  float sum = 0, idle = 0;
  for (int i = 0, stage = 0, parity = 0; i < rounds; i++) {
    if (threadIdx.x == 0) {
      idle = chain(idle, producing);
      empty[stage].wait(!parity);
      full[stage].expect(128);
      load_bytes(buffers[stage], in + 32 * i, 128, full[stage]);
    } else {
      full[stage].wait(parity);
      sum += buffers[stage][0];
      idle = chain(idle, consuming);
      empty[stage].arrive();
    }
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  out[threadIdx.x / 32] = sum + idle;
}

// Each warp group sums `rounds` x 4 products of one 64 x 64 tile of A with 16 rows of B, for each of `tiles` results.
// With `in_turn`, two groups pass the tensor cores to each other, and work on a result while the other has them.
__global__ void products(MAP a, MAP b, float* out, int rounds, int tiles, int epilogue, bool in_turn) {
  __shared__ __align__(1024) short left[64 * 64], right[16 * 64];
  __shared__ Barrier full;
  if (!threadIdx.x) {
    full.init(1), full.expect(sizeof left + sizeof right);
    load_box(left, &a, 0, 0, full), load_box(right, &b, 0, 0, full);
  }
  __syncthreads();
  full.wait(0);
  int group = __shfl_sync(~0, threadIdx.x / 128, 0);
  auto descriptor = [](void* tile) { return near(tile) >> 4 | 64ull << 32 | 1ull << 62; };
  float d[8] = {}, idle = 0;
  if (in_turn && group) PTX("bar.arrive 1, 256;");
  for (int tile = 0; tile < tiles; tile++) {
    if (in_turn) PTX("bar.sync %0, 256;" ::"r"(1 + group));
    else __syncthreads();
    PTX("wgmma.fence.sync.aligned;");
#pragma unroll 4
    for (int i = 0; i < rounds; i++) {
      for (int k = 0; k < 4; k++)
        PTX("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 1, 1, 1, 0, 0;"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
            : "l"(descriptor(left + 16 * k)), "l"(descriptor(right + 16 * k)));
      PTX("wgmma.commit_group.sync.aligned;");
    }
    PTX("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    if (in_turn) PTX("bar.arrive %0, 256;" ::"r"(2 - group));
    idle = chain(idle, epilogue);
  }
  for (int n = 0; n < 8; n++) out[8 * threadIdx.x + n] = d[n] + idle;
}

// The first warp overwrites the operands as soon as its own wait is over, though the last one comes late.
__global__ void freed_early(float* out, int lateness) {
  __shared__ __align__(1024) unsigned ones[64 * 32];
  for (int i = threadIdx.x; i < 64 * 32; i += 128) ones[i] = 0x3c003c00;
  PTX("fence.proxy.async;");
  __syncthreads();
  float d[4] = {chain(0, threadIdx.x / 96 * lateness)};
  u64 tile = near(ones) >> 4 | 64ull << 32 | 1ull << 62;
  PTX("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile) : "memory");
  for (int i = threadIdx.x; threadIdx.x < 32 && i < 64 * 32; i += 32) ((volatile unsigned*)ones)[i] = 0;
  out[threadIdx.x] = d[0];
}
