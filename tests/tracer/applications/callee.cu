__constant__ float huge = 1e38f;
__device__ int divisors[8] = {0, 0, 0, 0, 0, 0, 4};

__device__ float by_case(float x, int k) {
  switch (k) {
    case 0: return x * 1.25;
    case 1: return x / huge;  // takes division's slow path
    case 2: return x + 4;
    case 3: return -x;
    case 4: return x * x;
    case 5: return 7;
  }
  return x / divisors[k];
}

__device__ float shifted(float x, int k) { return x + k; }
__device__ float (*operations[2])(float, int) = {shifted, by_case};
