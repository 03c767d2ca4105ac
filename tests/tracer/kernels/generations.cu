// Instructions that only some generations have. Each kernel is compiled for those alone.

// Lane 4g + t holds quarter t of row g of A and of column g of B, and two elements of row g of D.
__global__ void nibble_product(const unsigned* a, const unsigned* b, int2* d) {
#if __CUDA_ARCH__ < 900
  int2& own = d[threadIdx.x];
  asm("mma.sync.aligned.m8n8k32.row.col.s32.s4.u4.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+r"(own.x), "+r"(own.y) : "r"(a[threadIdx.x]), "r"(b[threadIdx.x]));
#endif
}

// A is 16 x 32 and B is 8 x 32, a byte an element.
__global__ void fp8_product(const unsigned* a, const unsigned* b, float* d) {
#if __CUDA_ARCH__ >= 890
  int g = threadIdx.x / 4, t = threadIdx.x % 4, at = 8 * g + t;
  float* own = d + 8 * g + 2 * t;
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(own[0]), "+f"(own[1]), "+f"(own[64]), "+f"(own[65])
      : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), "r"(b[at + 4]));
#endif
}

__global__ void pairs_of_singles(float2* x, float scale) {
#if __CUDA_ARCH__ >= 1000
  float2 a = x[threadIdx.x], b = x[threadIdx.x + 32];
  x[threadIdx.x] = __ffma2_rn(a, {scale, scale}, __fmul2_rn(a, {b.y, b.x}));
  x[threadIdx.x + 32] = __fadd2_rn(a, {-b.x, -b.y});
#endif
}

__global__ void reverse_256_bits(double4_32a* x) {
  double4_32a v = x[threadIdx.x];
  x[threadIdx.x] = {v.w, v.z * 2, v.y, v.x + 1};
}
