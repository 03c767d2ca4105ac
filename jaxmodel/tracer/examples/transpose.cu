// Transposes an n x n matrix through a tile of shared memory. n is a multiple of 32, and a block is 32 x 8 threads.
// Without padding, a column of the tile lies in one bank: compile with -DPAD=1 to spread it over all 32.
#ifndef PAD
#define PAD 0
#endif

template <class T>
__global__ void transpose(const T* in, T* out, int n) {
  __shared__ T tile[32][32 + PAD];
  int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int y = threadIdx.y, r = 0; r < 32; r += 8) tile[y + r][x] = in[(top + y + r) * n + left + x];
  __syncthreads();
  for (int y = threadIdx.y, r = 0; r < 32; r += 8) out[(left + y + r) * n + top + x] = tile[x][y + r];
}
