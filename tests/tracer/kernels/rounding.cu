// Each thread's result in the four directions: to the nearest, down, up, and toward zero.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define IN_FOUR_DIRECTIONS(name, In, Out, function, ...)                            \
  extern "C" __global__ void name(const In* as, const In* bs, const In* cs, Out* out) { \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                                  \
    In a = as[i], b = bs[i], c = cs[i];                                             \
    out[4 * i] = function##_rn(__VA_ARGS__);                                        \
    out[4 * i + 1] = function##_rd(__VA_ARGS__);                                    \
    out[4 * i + 2] = function##_ru(__VA_ARGS__);                                    \
    out[4 * i + 3] = function##_rz(__VA_ARGS__);                                    \
  }

IN_FOUR_DIRECTIONS(fused_float32, float, float, __fmaf, a, b, c)
IN_FOUR_DIRECTIONS(fused_float64, double, double, __fma, a, b, c)
IN_FOUR_DIRECTIONS(float64_to_float32, double, float, __double2float, a)
IN_FOUR_DIRECTIONS(float32_to_float16, float, __half, __float2half, a)
IN_FOUR_DIRECTIONS(float32_to_bfloat16, float, __nv_bfloat16, __float2bfloat16, a)
IN_FOUR_DIRECTIONS(int32_to_float32, int, float, __int2float, a)
IN_FOUR_DIRECTIONS(uint32_to_float32, unsigned, float, __uint2float, a)
IN_FOUR_DIRECTIONS(int64_to_float32, long long, float, __ll2float, a)
IN_FOUR_DIRECTIONS(uint64_to_float32, unsigned long long, float, __ull2float, a)
IN_FOUR_DIRECTIONS(uint64_to_float64, unsigned long long, double, __ull2double, a)
