// Each line that a test expects in a message is marked with its kernel's name.
__global__ void overrun(const float* in, float* out, int shift) {
  out[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = in[int(threadIdx.x) + shift];  // overrun
}

__global__ void misaligned(char* bytes) {
  *(int*)(bytes + 2) = 1;  // misaligned
}

__global__ void dynamic_shared(int* out) {
  extern __shared__ int values[];
  values[threadIdx.x] = 1;  // dynamic_shared
  __syncthreads();
  out[threadIdx.x] = values[0];
}

__global__ void deadlock(int* out) {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");  // deadlock
  else asm volatile("bar.sync 2, 64;");  // deadlock
  out[threadIdx.x] = 1;
}

__global__ void endless(unsigned* out) {
  for (unsigned x = 1; x; x += 2) out[0] = x * out[1];  // endless
}

__global__ void texture(cudaTextureObject_t image, float* out) {
  out[0] = tex1Dfetch<float>(image, threadIdx.x);  // texture
}

__global__ void cube_map(cudaTextureObject_t image, float* out) {
  out[0] = texCubemap<float>(image, out[1], out[2], out[3]);  // cube_map
}

__global__ void off_surface(cudaSurfaceObject_t image) {
  surf1Dwrite(1.f, image, 4 * threadIdx.x);  // off_surface
}

__global__ void waiting(volatile int* flag) {
  while (!*flag) {}  // waiting
}

__global__ void double_free() {
  void* volatile piece = malloc(4);
  free(piece), free(piece);  // double_free
}

__device__ __noinline__ int descend(int n) { return n ? descend(n - 1) * descend(n / 2) + 1 : 0; }  // bottomless
__global__ void bottomless(int* out) { out[0] = descend(9999); }

__global__ void __launch_bounds__(64) bounded() {}
__global__ void __cluster_dims__(2, 1, 1) clustered() {}
__global__ void scalars(float* out, float x, unsigned char n) { out[0] = x + n; }
__global__ void twice(int* out) {}
__global__ void twice(float* out) { out[0] = 1; }
