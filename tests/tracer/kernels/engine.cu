// What the engine does beside arithmetic: collectives, the driver's functions, long loops, textures and surfaces.
#include <cstdio>

// Odd and even lanes meet in each collective, each from their own place in the code.
__global__ void two_places(int* values, int* seen) {
  int t = threadIdx.x, v = values[t];
  if (t & 1) {
    values[t + 32] = v * v;
    seen[t] = __shfl_xor_sync(~0u, v * 3, 1);
    seen[t + 32] = __ballot_sync(~0u, v & 1);
    seen[t + 64] = __match_any_sync(~0u, v & 1);
  } else {
    seen[t] = __shfl_xor_sync(~0u, v + 7, 1) * 5;
    values[t + 64] = v;
    seen[t + 32] = ~__ballot_sync(~0u, v & 2);
    seen[t + 64] = ~__match_any_sync(~0u, v & 3);
  }
}

// As programs do, though CUDA promises nothing: the threads that skip the barrier go on to their end.
__global__ void barrier_in_a_branch(int* out, int n) {
  __shared__ int values[64];
  int t = threadIdx.x, v = -1;
  if (t < n) {
    values[t] = out[t] + t;
    __syncthreads();
    v = values[n - 1 - t];
  }
  out[t] = v;
}

__global__ void shared_sum(double* out) {
  __shared__ double sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, threadIdx.x + 1);
  __syncthreads();
  *out = sum;
}

__global__ void swapped_maximum(int* most) {
  int own = blockIdx.x * blockDim.x + threadIdx.x + 1;
  for (int seen = *most, old; own > seen && (old = atomicCAS(most, seen, own)) != seen;) seen = old;
}

__global__ void relay(int* flags) {
  while (!atomicAdd(&flags[blockIdx.x], 0)) {}
  atomicAdd(&flags[blockIdx.x + 1], 1);
}

__global__ void formats(const char* text) {
  char own[] = "own?";
  own[3] = '0' + threadIdx.x;
  printf("%d|%5u|%-4x|%lld|%c|%+.2f|%e|%s|%.2s|%*d|%hd|100%%\n", -int(threadIdx.x), 7u, 255, -1ll << 40, 'a', 1.005f, 2e100,
         own, text, 3, 4, 70000);
}

// Each thread builds a list on the heap, sums it, and frees it.
__global__ void heap_lists(int* sums) {
  struct Node {
    Node* next;
    int value;
  }* head = nullptr;
  for (int i = 1; i <= threadIdx.x; i++) head = new Node{head, i};
  for (Node* next; head; head = next) sums[threadIdx.x] += head->value, next = head->next, delete head;
}

__global__ void counted(unsigned* x, int rounds) {
  unsigned value = x[threadIdx.x];
#pragma unroll 1
  for (int i = 0; i < rounds * (blockIdx.x + 1); i++) value = value * 3 + 1;
  x[threadIdx.x] = value;
}

// The high word of an infinite double looks like a NaN to the instruction that picks it.
__global__ void infinities(double* x) { x[threadIdx.x] = log(x[threadIdx.x]); }

using Texture = cudaTextureObject_t;
#define AT(name, Out, ...)                                             \
  __global__ void name(Texture image, const float4* places, Out* out) { \
    float4 p = places[threadIdx.x];                                    \
    out[threadIdx.x] = __VA_ARGS__;                                    \
  }
AT(fetch_1d, int, tex1Dfetch<short>(image, p.x))
AT(sample_1d, float, tex1D<float>(image, p.x))
AT(sample_2d, float4, tex2D<float4>(image, p.x, p.y))
AT(sample_3d, float, tex3D<float>(image, p.x, p.y, p.z))
AT(sample_layers, float2, tex2DLayered<float2>(image, p.x, p.y, p.z))
AT(gather_2d, float4, tex2Dgather<float4>(image, p.x, p.y, 1))

struct Pair {
  Texture images[2];
};
__global__ void either_texture(Pair pair, float* out) {
  out[threadIdx.x] = tex2D<float>(pair.images[threadIdx.x % 3 == 0], threadIdx.x % 4, threadIdx.x / 4);
}

__global__ void shift_surface(cudaSurfaceObject_t from, cudaSurfaceObject_t to) {
  int x = threadIdx.x, y = threadIdx.y;
  short2 left = surf2Dread<short2>(from, 4 * (x - 1), y, cudaBoundaryModeClamp);
  short2 below = surf2Dread<short2>(from, 4 * x, y + 1, cudaBoundaryModeZero);
  surf2Dwrite(make_short2(left.x, below.y), to, 4 * x, y, cudaBoundaryModeZero);
}
