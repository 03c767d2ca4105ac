// CUB's block primitives, libcu++ and the tensor cores, in a file that also has host code.
#include <cuda_bf16.h>
#include <mma.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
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
      (void*)tile_product<half, half, float, 16, 16, 16, true>,
      (void*)tile_product<half, half, half, 16, 16, 16, false>,
      (void*)tile_product<half, half, float, 32, 8, 16, false>,
      (void*)tile_product<half, half, float, 8, 32, 16, true>,
      (void*)tile_product<__nv_bfloat16, __nv_bfloat16, float, 16, 16, 16, true>,
      (void*)tile_product<float, precision::tf32, float, 16, 16, 8, false>,
      (void*)tile_product<signed char, signed char, int, 16, 16, 16, true>,
      (void*)tile_product<unsigned char, unsigned char, int, 16, 16, 16, false>,
      (void*)tile_product<double, double, double, 8, 8, 4, false>,
  };
}
