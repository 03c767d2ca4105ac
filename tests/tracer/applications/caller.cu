// With callee.cu and -rdc=true: calls across files, through pointers, and of the driver.
#include <stdio.h>

extern __device__ float (*operations[2])(float, int);
__device__ float by_case(float x, int k);

__global__ void apply(float x) {
  int k = threadIdx.x;
  printf("%g %g\n", by_case(x, k), operations[k % 2](x, k));
}

int main(int, char** arguments) {
  apply<<<1, 7>>>(atof(arguments[1]));
  return cudaDeviceSynchronize();
}
