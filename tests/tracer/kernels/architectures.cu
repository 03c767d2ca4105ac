// Reads each figure that the driver puts in constant bank 0, and points into each memory.

#define SPECIAL(name) ({ unsigned value; asm("mov.u32 %0, %%" name ";" : "=r"(value)); value; })

__constant__ int constants[4] = {10, 11, 12, 13};
__device__ int globals[4] = {20, 21, 22, 23};
__device__ int* into_globals = globals + 2;
struct Four { int values[4]; };

__global__ void launch(int* out, const __grid_constant__ Four passed, int one) {
  __shared__ int fixed[25];
  extern __shared__ int dynamic[];
  int local[4];
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z) return;
  for (int i = 0; i < 4; i++) local[i] = 30 + i, fixed[21 + i] = 40 + i, dynamic[i] = 50 + i;
  const int* volatile pointers[] = {constants, globals, local, fixed + 21, dynamic, passed.values, into_globals};
  for (int i = 0; i < 7; i++) *out++ = pointers[i][one];
  *out++ = gridDim.x, *out++ = gridDim.y, *out++ = gridDim.z;
  *out++ = blockDim.x, *out++ = blockDim.y, *out++ = blockDim.z;
  *out++ = SPECIAL("dynamic_smem_size"), *out++ = SPECIAL("nsmid");
#if __CUDA_ARCH__ >= 900
  *out++ = SPECIAL("nclusterid.y") * SPECIAL("cluster_nctaid.z") * SPECIAL("cluster_nctarank");
#else
  *out++ = gridDim.y;
#endif
  // What grid.sync() counts in.
  *out++ = *(int*)((unsigned long long)SPECIAL("envreg1") << 32 | SPECIAL("envreg2"));
  *out++ = __CUDA_ARCH__ / 10;
}
