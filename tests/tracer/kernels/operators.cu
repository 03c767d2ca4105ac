// One expression a kernel: out[i] = EXPRESSION of a[i], b[i] and c[i]. The tests append MAP lines.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800  // what came with sm_80, by the older means
#define REDUCTION(name, combined)                                                  \
  template <class T> __device__ T __reduce_##name##_sync(unsigned mask, T a) {     \
    for (int step = 16; step; step /= 2) {                                         \
      T b = __shfl_xor_sync(mask, a, step);                                        \
      a = combined;                                                                \
    }                                                                              \
    return a;                                                                      \
  }
REDUCTION(min, min(a, b)) REDUCTION(max, max(a, b)) REDUCTION(xor, a ^ b)
template <class T> __device__ T __hfma_relu(T a, T b, T c) { return fmax(double(float(a)) * float(b) + float(c), 0.); }
#define __hfma(a, b, c) decltype(a)(double(float(a)) * float(b) + float(c))
#endif

#define MAP(name, In, Out, ...)                                                               \
  extern "C" __global__ void name(const In* first, const In* second, const In* third, Out* out) { \
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;                   \
    In a = first[i], b = second[i], c = third[i];                                             \
    out[i] = __VA_ARGS__;                                                                     \
  }
