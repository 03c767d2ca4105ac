// Grids whose blocks differ in length and share data, for the tests of sampling.

__device__ float spin(int length) {
  float x = threadIdx.x;
  for (int i = 0; i < length; i++) x = x * 0.5f + 1;
  return x;
}

// Reads one row of a table, and adds it to a row of its own: so running a block twice would show.
__device__ void row(int block, const int* lengths, const float* table, int rows, float* out) {
  if (spin(lengths[block]) >= 0) out[block * 32 + threadIdx.x] += table[block % rows * 32 + threadIdx.x];
}

__global__ void rows(const int* lengths, const float* table, int rows, float* out) {
  row(blockIdx.y * gridDim.x + blockIdx.x, lengths, table, rows, out);
}

__global__ void ticketed_rows(const int* lengths, const float* table, int rows, float* out, int* tickets) {
  int ticket = threadIdx.x ? 0 : atomicAdd(tickets, 1);
  row(__shfl_sync(~0u, ticket, 0), lengths, table, rows, out);
}

__global__ void panels(const float* table, float* out) {
  float sum = 0;
  for (int i = 0; i < 64; i++) sum += table[(blockIdx.x * 64 + i) * 32 + threadIdx.x];
  if (sum < 0) *out = sum;
}

__global__ void idle(float* out) {
  if (spin(500) < 0) *out = 1;
}

__global__ void columns(const float* table, float* out, int live) {
  if (blockIdx.x >= live) return;
  float sum = 0;
  for (int i = 0; i < 64; i++) sum += table[(blockIdx.x * 64 + i) * 32 + threadIdx.x];
  out[(blockIdx.y * gridDim.x + blockIdx.x) * 32 + threadIdx.x] = sum;
}

// Adds to a column of its own, so that one store reaches many pages.
__global__ void transposed(const float* table, float* out) {
  out[threadIdx.x * gridDim.x + blockIdx.x] += table[threadIdx.x] * (spin(150) > 0);
}

__global__ void one_long_block(float* out) { out[blockIdx.x * 32 + threadIdx.x] = spin(blockIdx.x == 777 ? 90000 : 150); }

#ifndef __CUDACC_RTC__
#include <cstdio>
#include <vector>

int main() {
  const int blocks = 16384, threads = blocks * 32;
  std::vector<int> counts(blocks, 150);
  std::vector<float> values(threads, 1);
  int* lengths;
  float *table, *out;
  cudaMalloc(&lengths, 4 * blocks), cudaMalloc(&table, 4 * 32), cudaMallocManaged(&out, 4 * threads);
  cudaMemcpy(lengths, counts.data(), 4 * blocks, cudaMemcpyHostToDevice);
  cudaMemcpy(table, values.data(), 4 * 32, cudaMemcpyHostToDevice);
  cudaMemcpy(out, values.data(), 4 * threads, cudaMemcpyHostToDevice);
  rows<<<blocks, 32>>>(lengths, table, 1, out);
  transposed<<<blocks, 32>>>(table, out);
  cudaDeviceSynchronize();
  int wrong = 0;
  for (int i = 0; i < threads; i++) wrong += out[i] != 3;
  printf("%d wrong\n", wrong);
}
#endif
