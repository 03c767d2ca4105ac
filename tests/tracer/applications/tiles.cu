// Makes tensor maps in both of the usual ways, and launches a cluster. It ends with 0 if all is right.
#include <cuda.h>
#include "../kernels/hopper.cuh"

// Each block loads four rows, and reports its neighbour's first element.
__global__ void swap_corners(MAP map, float* out) {
  __shared__ __align__(128) float tile[4][8];
  __shared__ Barrier full;
  full.init(1), full.expect(sizeof tile);
  load_box(tile, &map, 8, 4 * blockIdx.x, full);
  full.wait(0);
  sync_cluster();
  out[blockIdx.x] = *(float*)__cluster_map_shared_rank(tile, own_rank() ^ 1);
  sync_cluster();
}

int main() {
  float *in, *out;
  cudaMallocManaged(&in, 16 * 16 * 4), cudaMallocManaged(&out, 16);
  for (int i = 0; i < 256; i++) in[i] = i;
  decltype(&cuTensorMapEncodeTiled) found;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&found, 12000, cudaEnableDefault);
  for (auto encode : {found, &cuTensorMapEncodeTiled}) {
    CUtensorMap map;
    auto make = [&](cuuint32_t width) {
      cuuint64_t lengths[] = {16, 16}, strides[] = {64};
      cuuint32_t box[] = {width, 4}, steps[] = {1, 1};
      return encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, in, lengths, strides, box, steps, {}, {}, {}, {});
    };
    if (make(3) != CUDA_ERROR_INVALID_VALUE || make(8) || cudaGetLastError()) return 1;
    cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
    pairs.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t launch = {4, 1, 0, 0, &pairs, 1};
    out[0] = 0;
    if (cudaLaunchKernelEx(&launch, swap_corners, *(Map*)&map, out) || cudaDeviceSynchronize()) return 2;
    for (int i = 0; i < 4; i++)
      if (out[i] != 64 * (i ^ 1) + 8) return 3;
    pairs.val.clusterDim.x = launch.gridDim.x = 16;
    if (cudaLaunchKernelEx(&launch, swap_corners, *(Map*)&map, out) != cudaErrorInvalidClusterSize) return 4;
    cudaGetLastError();
  }
}
