// One expression a kernel: out[i] = EXPRESSION of a[i], b[i] and c[i]. The tests append MAP lines.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define MAP(name, In, Out, ...)                                                               \
  extern "C" __global__ void name(const In* first, const In* second, const In* third, Out* out) { \
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;                   \
    In a = first[i], b = second[i], c = third[i];                                             \
    out[i] = __VA_ARGS__;                                                                     \
  }
