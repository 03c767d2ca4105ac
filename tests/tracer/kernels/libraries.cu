// CUB's block primitives, libcu++ and the tensor cores, in a file that also has host code.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <mma.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/std/complex>
#include <vector>

__global__ void radix_sort(int* keys) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  __shared__ typename Sort::TempStorage storage;
  int mine[4];
  for (int k = 0; k < 4; k++) mine[k] = keys[threadIdx.x * 4 + k];
  Sort(storage).Sort(mine);
  for (int k = 0; k < 4; k++) keys[threadIdx.x * 4 + k] = mine[k];
}

__global__ void scan_and_reduce(const long long* in, long long* prefixes, double* total) {
  using Scan = cub::BlockScan<long long, 96>;
  using Reduce = cub::BlockReduce<double, 96>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ typename Reduce::TempStorage reduce;
  Scan(scan).InclusiveSum(in[threadIdx.x], prefixes[threadIdx.x]);
  double sum = Reduce(reduce).Sum(double(in[threadIdx.x]));
  if (threadIdx.x == 0) *total = sum;
}

__global__ void arrive_and_wait(int* out) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int values[64];
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  values[threadIdx.x] = threadIdx.x;
  barrier.arrive_and_wait();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

__global__ void copy_then_arrive(const int* in, int* out) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int values[64];
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(&values[threadIdx.x], &in[threadIdx.x], sizeof(int), barrier);
  barrier.arrive_and_wait();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

__global__ void pipelined_copy(const int* in, int* out) {
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  __shared__ int values[64];
  auto block = cooperative_groups::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  pipeline.producer_acquire();
  cuda::memcpy_async(block, values, in, sizeof(values), pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  out[threadIdx.x] = values[63 - threadIdx.x];
  pipeline.consumer_release();
}

__global__ void complex_roots(cuda::std::complex<double>* z) { z[threadIdx.x] = sqrt(z[threadIdx.x]) / exp(z[threadIdx.x]); }

// D = A B for a warpgroup. A (64 x 16) and B (8 x 16, or 16 x 8 if Transposed) lie in shared memory as 8 x 8 tiles.
template <int Transposed>
__global__ void warpgroup_product(const half* a, const half* b, float* d) {
  __shared__ __align__(128) half as[64 * 16], bs[8 * 16];
  int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4, column = t % 4 * 2;
  for (int i = t; i < 64 * 16; i += 128) as[i] = a[i];
  bs[t] = b[t];
  __syncthreads();
  auto describe = [](half* p) { return __cvta_generic_to_shared(p) >> 4 | 128ull >> 4 << 16 | 256ull >> 4 << 32; };
  float v[4] = {1, 1, 1, 1};
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile(
      "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 1, 1, -1, 0, %6;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(v[0]), "+f"(v[1]), "+f"(v[2]), "+f"(v[3])
      : "l"(describe(as)), "l"(describe(bs)), "n"(Transposed)
      : "memory");
#endif
  for (int i = 0; i < 4; i++) d[(row + i / 2 * 8) * 8 + column + i % 2] = v[i];
}

using namespace nvcuda::wmma;

// C += A B for one tile, with the operands staged in shared memory if Staged.
template <class Stored, class In, class Out, int M, int N, int K, bool Staged>
__global__ void tile_product(const Stored* a, const Stored* b, Out* c) {
  __shared__ __align__(32) Stored as[M * K], bs[K * N];
  if (Staged) {
    for (int i = threadIdx.x; i < M * K; i += 32) as[i] = a[i];
    for (int i = threadIdx.x; i < K * N; i += 32) bs[i] = b[i];
    __syncwarp();
  }
  fragment<matrix_a, M, N, K, In, row_major> fa;
  fragment<matrix_b, M, N, K, In, row_major> fb;
  fragment<accumulator, M, N, K, Out> fc;
  load_matrix_sync(fa, Staged ? as : a, K);
  load_matrix_sync(fb, Staged ? bs : b, N);
  load_matrix_sync(fc, c, N, mem_row_major);
  mma_sync(fc, fa, fb, fc);
  store_matrix_sync(c, fc, N, mem_row_major);
}

int main() {
  std::vector<void*> kernels = {
      (void*)warpgroup_product<0>,
      (void*)warpgroup_product<1>,
      (void*)tile_product<half, half, float, 16, 16, 16, true>,
      (void*)tile_product<half, half, half, 16, 16, 16, false>,
      (void*)tile_product<half, half, float, 32, 8, 16, false>,
      (void*)tile_product<half, half, float, 8, 32, 16, true>,
      (void*)tile_product<signed char, signed char, int, 16, 16, 16, true>,
      (void*)tile_product<unsigned char, unsigned char, int, 16, 16, 16, false>,
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
      (void*)tile_product<__nv_bfloat16, __nv_bfloat16, float, 16, 16, 16, true>,
      (void*)tile_product<float, precision::tf32, float, 16, 16, 8, false>,
      (void*)tile_product<double, double, double, 8, 8, 4, false>,
#endif
  };
}
