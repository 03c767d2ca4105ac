// Kernels with one fault each, which -DFIXED=1 removes.

__global__ void bank_conflicts(const float* in, float* out, int n) {
  __shared__ float tile[32][32 + FIXED];
  int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int y = threadIdx.y, r = 0; r < 32; r += 8) tile[y + r][x] = in[(top + y + r) * n + left + x];
  __syncthreads();
  for (int y = threadIdx.y, r = 0; r < 32; r += 8) out[(left + y + r) * n + top + x] = tile[x][y + r];  // bank_conflicts
}

__global__ void uncoalesced(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[FIXED ? i : 8 * i];  // uncoalesced
}

__global__ void scattered(const float* in, float* out, int n) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  float value = in[y * n + x];
  out[FIXED ? y * n + x : x * n + y] = value;  // scattered
}

__global__ void spills(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float kept[16], x = in[i];
#if FIXED
  float* sums = kept;
#else
  volatile float* sums = kept + n;
#endif
  for (int k = 0; k < 16; k++) sums[k] = x + k;
#pragma unroll 1
  for (int round = 0; round < 8; round++)
    for (int k = 0; k < 16; k++) sums[k] = sums[k] * x + 1;  // spills
  for (int k = 0; k < 16; k++) x += sums[k];
  out[i] = x;
}

__global__ void divergence(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = in[i];
  if ((FIXED ? blockIdx.x / 3 : i) % 2)
    for (int k = 0; k < 2 * n; k++) x = x * x + 0.25f;  // divergence
  else
    for (int k = 0; k < n; k++) x = x * 0.5f + 1, x = x * 0.25f + x;
  out[i] = x;
}

__global__ void atomics(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(out + (FIXED ? i % 65536 : i % 2), in[i]);  // atomics
}

__global__ void occupancy(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[i];
}

__global__ void small_grid(const float* in, float* out, int n) {
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = 2 * in[i];
}

__global__ void tail(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = in[i];
  for (int k = 0; k < (FIXED ? 2 * n : blockIdx.x % 64 == 63 ? 65 * n : n); k++) x = x * x + 0.25f;
  out[i] = x;
}
