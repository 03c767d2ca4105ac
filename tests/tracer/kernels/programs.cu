// Kernels in the styles that people write, each with a known answer.
#include <cassert>
#include <cstdint>
#include <cstdio>

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

__global__ void strided_64(const double* in, double* out, size_t rows, size_t columns) {
  for (size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; i < rows * columns; i += size_t(gridDim.x) * blockDim.x)
    out[i % columns * rows + i / columns] = in[i];
}

struct Affine {
  char negate;
  double scale;
  const float* in;
  short offsets[3];
};
__global__ void by_value(Affine f, float* out, bool twice, unsigned char shift) {
  int i = threadIdx.x;
  out[i] = (f.negate ? -f.scale : f.scale) * f.in[i] * (twice ? 2 : 1) + f.offsets[i % 3] + shift;
}

namespace library {
template <class T, unsigned Step = 2>
__global__ void every(T* data, T value) { data[threadIdx.x * Step] = value; }
template __global__ void every<float>(float*, float);
template __global__ void every<short, 3>(short*, short);
}

__global__ void tile_sums(const int* in, int* sums, int* prefixes) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int i = cg::this_grid().thread_rank(), sum = cg::reduce(tile, in[i], cg::plus<int>());
  prefixes[i] = cg::inclusive_scan(tile, in[i]);
  if (tile.thread_rank() == 0) sums[i / 8] = sum;
}

__global__ void compact(const int* in, int* out, int* count) {
  int value = in[blockIdx.x * blockDim.x + threadIdx.x], first;
  if (value % 3) return;
  auto active = cg::coalesced_threads();
  if (active.thread_rank() == 0) first = atomicAdd(count, active.size());
  out[active.shfl(first, 0) + active.thread_rank()] = value;
}

__global__ void grid_reverse(int* data, int* scratch) {
  auto grid = cg::this_grid();
  scratch[grid.thread_rank()] = data[grid.thread_rank()] + 1;
  grid.sync();
  data[grid.thread_rank()] = scratch[grid.size() - 1 - grid.thread_rank()];
}

__global__ void staged_copy(const int* in, int* out, int n) {
  __shared__ __align__(16) int stage[256];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, stage, in, sizeof(int) * n);
  cg::wait(block);
  out[threadIdx.x] = stage[n - 1 - threadIdx.x];
}

__global__ void atomics(const int* in, int* ints, unsigned* counters, unsigned long long* wide, double* real, int* tickets) {
  __shared__ float total;
  __shared__ int least;
  __shared__ unsigned long long big;
  int i = blockIdx.x * blockDim.x + threadIdx.x, v = in[i];
  if (threadIdx.x == 0) total = 0, least = 1 << 30, big = 0;
  __syncthreads();
  atomicAdd(&total, float(v)), atomicMin(&least, v), atomicAdd(&big, 1ull << 33);
  atomicMax(&ints[v & 3], v), atomicXor(&ints[4 + (v & 1)], v), atomicOr(&ints[6], v), atomicAnd(&ints[7], v | 5);
  atomicInc(&counters[0], 9), atomicDec(&counters[1], 9);
  tickets[i] = atomicAdd(&counters[2 + (v & 1)], 1);
  for (unsigned old = counters[4], seen; (seen = atomicCAS(&counters[4], old, old + 3)) != old;) old = seen;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(real, total), atomicMin(&ints[8], least), atomicAdd(wide, big), atomicExch(&ints[9], 7);
}

__global__ void locked_sum(int* lock, volatile int* sum) {
  while (atomicCAS(lock, 0, 1)) {}
  *sum = *sum + threadIdx.x;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void chained_blocks(volatile int* totals) {
  if (threadIdx.x) return;
  int before = 0;
  if (blockIdx.x)
    while ((before = totals[blockIdx.x - 1]) == 0) __nanosleep(20);
  totals[blockIdx.x] = before + blockIdx.x + 1;
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recursive(int* out) { out[threadIdx.x] = fibonacci(threadIdx.x % 9); }

__device__ __noinline__ int doubled(int x) { return 2 * x; }
__device__ __noinline__ int squared(int x) { return x * x; }
__device__ int (*operations[2])(int) = {doubled, squared};
__global__ void function_pointers(int* out) { out[threadIdx.x] = operations[threadIdx.x % 2](threadIdx.x); }

struct Shape {
  __device__ virtual int area(int side) const = 0;
};
struct Square : Shape {
  __device__ int area(int side) const override { return side * side; }
};
struct Strip : Shape {
  __device__ int area(int side) const override { return side; }
};
__device__ __noinline__ int measure(const Shape* shape, int side) { return shape->area(side); }
__global__ void virtual_calls(int* out) {
  Square square;
  Strip strip;
  out[threadIdx.x] = measure(threadIdx.x % 3 ? (Shape*)&square : &strip, threadIdx.x);
}

__global__ void bytecode(const unsigned char* code, int length, int* out) {
  int x = threadIdx.x;
  for (int i = 0; i < length; i++) switch (code[(i + threadIdx.x) % length]) {
      case 0: x += 3; break;
      case 1: x *= 5; break;
      case 2: x ^= 0x55; break;
      case 3: x >>= 1; break;
      case 4: x = -x; break;
      case 5: x %= 1000; break;
      case 6: x = x / 7 + i; break;
      case 7: x = __popc(x); break;
      case 8: continue;
      default: i++;
    }
  out[threadIdx.x] = x;
}

__device__ __noinline__ void bump(int* p, int by) { *p += by; }
__global__ void generic_pointers(int* out) {
  __shared__ int common[64];
  int own[4] = {1, 2, 3, 4}, t = threadIdx.x;
  common[t] = 10;
  bump(t % 3 == 0 ? &own[t % 4] : t % 3 == 1 ? &common[t] : &out[t], t);
  out[t] += own[t % 4] + common[t];
}

__global__ void insertion_sort(short* rows) {
  short row[12], *mine = rows + 12 * threadIdx.x;
  for (int i = 0; i < 12; i++) {
    int j = i;
    for (; j > 0 && row[j - 1] > mine[i]; j--) row[j] = row[j - 1];
    row[j] = mine[i];
  }
  for (int i = 0; i < 12; i++) mine[i] = row[i];
}

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int table[4] = {10, 20, 30, 40};
__device__ int calls;
__global__ void variables(float* out) {
  out[threadIdx.x] = weights[threadIdx.x % 4] + table[threadIdx.x / 8];
  atomicAdd(&calls, 1);
}

__global__ void block_votes(const int* in, int* out) {
  int v = in[threadIdx.x], count = __syncthreads_count(v > 0), all = __syncthreads_and(v > -999), any = __syncthreads_or(v == 999);
  out[threadIdx.x] = count * 4 + !!all * 2 + !!any;
}

__global__ void producer_consumer(int* out) {
  __shared__ int box[32];
  if (threadIdx.x >= 32) {
    box[threadIdx.x - 32] = threadIdx.x;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = box[threadIdx.x];
  }
}

__global__ void half_warp_shuffles(int* out) {
  int v = threadIdx.x;
  if (v % 32 < 16) v += __shfl_xor_sync(0xffff, v, 1);
  else v -= __shfl_down_sync(0xffff0000, v, 2, 16);
  __syncwarp();
  out[threadIdx.x] = v + __shfl_sync(~0u, v, 3);
}

__global__ void talkative(int* out, int limit) {
  long long start = clock64();
  if (threadIdx.x == 3) printf("thread %d of %f\n", threadIdx.x, 1.5);
  assert(threadIdx.x < limit);
  out[threadIdx.x] = clock64() >= start;
}

__global__ void jump_table(const int* choices, float* values) {
  float x = values[threadIdx.x];
  switch (choices[threadIdx.x]) {
    case 0: x = sinf(x); break;
    case 1: x = expf(x); break;
    case 2: x = logf(x); break;
    case 3: x = tanhf(x); break;
    case 4: x = atanf(x); break;
    case 5: x = cbrtf(x); break;
    case 6: x = asinf(x); break;
    case 7: x = sqrtf(x); break;
  }
  values[threadIdx.x] = x;
}

__device__ __noinline__ void add_anywhere(float* p) { atomicAdd(p, __isShared(p) ? 2 : 1); }
__global__ void wide_atomics(float* singles, __half* halves, float4* quads, long long* most) {
  __shared__ float common;
  int t = threadIdx.x;
  if (t == 0) common = 0;
  __syncthreads();
  add_anywhere(t % 4 ? singles : &common);
  atomicAdd(&halves[t % 3], __half(1)), atomicMax(most, -5ll - t);
#if __CUDA_ARCH__ >= 900
  atomicAdd(&quads[t % 2], make_float4(1, 2, 3, t));
#else
  for (int k = 0; k < 4; k++) atomicAdd(&quads[t % 2].x + k, k < 3 ? k + 1 : t);
#endif
  __syncthreads();
  if (t == 0) singles[1] = common;
}

__global__ void copy_with_zeros(const char* in, int4* out) {
  __shared__ int4 stage[17];
  int t = threadIdx.x;
  stage[t].x = -1;
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(
                   unsigned(__cvta_generic_to_shared(stage + t))), "l"(in + 16 * t), "r"(t) : "memory");
#else
  for (int k = 0; k < 16; k++) ((char*)(stage + t))[k] = k < t ? in[16 * t + k] : 0;
#endif
  out[t] = stage[t];
}

__global__ void large_tiles(int* out) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
}

__global__ void labelled_groups(int* out) {
  auto group = cg::labeled_partition(cg::coalesced_threads(), threadIdx.x % 3);
  out[threadIdx.x] = cg::reduce(group, int(threadIdx.x), cg::greater<int>()) + 100 * cg::exclusive_scan(group, 1);
}

__global__ void nested_breaks(int* out) {
  int t = threadIdx.x, sum = 0;
  for (int i = 0; i < t; i++) {
    for (int j = 0; j < i; j++) {
      if ((i * j + t) % 7 == 0) break;
      if (i * j == 3 * t) goto done;
      sum += out[64 + j];
    }
    if (sum > 400) return;
  }
done:
  out[t] = sum;
}

__global__ void work_queue(int* next, int items, int* owners) {
  __shared__ int item;
  for (;;) {
    if (threadIdx.x == 0) item = atomicAdd(next, 1);
    __syncthreads();
    if (item >= items) return;
    owners[item] = blockIdx.x;
    __syncthreads();
  }
}

__global__ void linked_list(long long* nodes, int* out) {
  long long* mine = nodes + 2 * threadIdx.x;
  mine[0] = threadIdx.x ? (long long)(mine - 2) : 0, mine[1] = threadIdx.x;
  __syncthreads();
  for (; mine; mine = (long long*)mine[0]) out[threadIdx.x] += mine[1];
}

// More conditions stay live than there are predicate registers.
__global__ void many_flags(const int* in, int rounds, int* out) {
  int values[12];
#pragma unroll
  for (int k = 0; k < 12; k++) values[k] = threadIdx.x + 3 * k < rounds ? in[threadIdx.x * 12 + k] : -1;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < 12; k++)
    if (threadIdx.x + 3 * k < rounds) out[threadIdx.x * 12 + k] = values[11 - k];
}
