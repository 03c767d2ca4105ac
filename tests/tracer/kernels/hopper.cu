#include "hopper.cuh"

__shared__ __align__(1024) unsigned tile[2048];
__shared__ Barrier full;

__device__ void begin(int bytes) {
  if (!threadIdx.x) full.init(1), full.expect(bytes);
  __syncthreads();
}
__device__ void show(unsigned* out, int bytes) {
  full.wait(0);
  for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) out[i] = tile[i];
}
__device__ void fill(const unsigned* in, int bytes) {
  for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) tile[i] = in[i];
  PTX("fence.proxy.async;");
  __syncthreads();
}

// These show shared memory as a copy left it.
__global__ void load_2d(const Map* map, int x, int y, int bytes, void* out) {
  begin(bytes);
  if (!threadIdx.x) load_box(tile, map, x, y, full);
  show((unsigned*)out, bytes);
}
__global__ void load_3d(MAP map, int x, int y, int z, int bytes, void* out) {
  begin(bytes);
  if (!threadIdx.x)
    PTX("cp.async.bulk.tensor.3d." LOAD " [%0], [%1, {%2, %3, %4}], [%5];"
        ::"r"(near(tile)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(near(&full)) : "memory");
  show((unsigned*)out, bytes);
}

__global__ void store_2d(MAP map, int x, int y, int bytes, const void* in, bool add) {
  fill((const unsigned*)in, bytes);
  if (threadIdx.x) return;
#define BOX " [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x), "r"(y), "r"(near(tile)) : "memory"
  if (add) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group" BOX);
  else PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group" BOX);
  FINISH_STORES;
}

// copy = in, and sum += in, through shared memory.
__global__ void runs(const float* in, float* copy, float* sum, int bytes) {
  begin(bytes);
  if (threadIdx.x) return;
  load_bytes(tile, in, bytes, full);
  full.wait(0);
#define RUN(to) " [%0], [%1], %2;" ::"l"(to), "r"(near(tile)), "r"(bytes) : "memory"
  PTX("cp.async.bulk.global.shared::cta.bulk_group" RUN(copy));
  PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32" RUN(sum));
  FINISH_STORES;
}

// The kernel points a copy of the map at another array.
__global__ void retargeted(MAP map, void* other, Map* scratch, int bytes, void* out) {
  __shared__ __align__(128) Map own;
  begin(bytes);
  if (!threadIdx.x) {
    own = map;
    PTX("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;"
        "tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 1, 2;"
        "tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%0], 1, 2;"
        "tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 1, 8;" ::"r"(near(&own)), "l"(other) : "memory");
    *scratch = own;
    load_box(tile, scratch, 0, 0, full);
  }
  show((unsigned*)out, bytes);
}

#if __CUDA_ARCH__ == 900
// Each block of a pair loads one box for both.
__global__ void __cluster_dims__(2, 1, 1) multicast(MAP map, int rows, int bytes, char* out) {
  begin(2 * bytes);
  sync_cluster();
  if (!threadIdx.x)
    PTX("cp.async.bulk.tensor.2d." LOAD ".multicast::cluster [%0], [%1, {0, %2}], [%3], %4;"
        ::"r"(near(tile) + own_rank() * bytes), "l"(&map), "r"(blockIdx.x * rows), "r"(near(&full)), "h"((short)3) : "memory");
  show((unsigned*)(out + blockIdx.x * 2 * bytes), 2 * bytes);
  sync_cluster();
}

__global__ void __launch_bounds__(384, 1) specialised(float* x) {
  if (threadIdx.x < 128) PTX("setmaxnreg.dec.sync.aligned.u32 24;");
  else PTX("setmaxnreg.inc.sync.aligned.u32 240;");
  x[threadIdx.x] = 1;
}
#endif

// Each block learns its next neighbour's number in four ways, and sums all of its cluster's in block 0.
__global__ void neighbours(unsigned* out) {
  unsigned own = blockIdx.y * gridDim.x + blockIdx.x, size, loaded;
  PTX("mov.u32 %0, %cluster_nctarank;" : "=r"(size));
  unsigned next = (own_rank() + 1) % size, last = (own_rank() + size - 1) % size;
  tile[0] = own, tile[1] = 0;
  begin(20);
  sync_cluster();
  PTX("ld.shared::cluster.u32 %0, [%1];" : "=r"(loaded) : "r"(in_block(near(tile), next)));
  atomicAdd((float*)__cluster_map_shared_rank(tile + 1, 0), own);
  unsigned theirs = in_block(near(&full), last);
  PTX("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
      ::"r"(in_block(near(tile + 2), last)), "r"(own), "r"(theirs) : "memory");
  PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];"
      ::"r"(in_block(near(tile + 4), last)), "r"(near(tile)), "r"(theirs) : "memory");
  full.wait(0);
  sync_cluster();
  out += 6 * own;
  out[0] = loaded, out[1] = tile[2], out[2] = tile[4], out[3] = *(unsigned*)__cluster_map_shared_rank(tile, next);
  out[4] = __uint_as_float(tile[1]), out[5] = __clusterIdx().y;
  sync_cluster();
}

// A phase ends only when its bytes have come too.
__global__ void short_of_bytes(const void* in, unsigned* out) {
  begin(32);
  if (!threadIdx.x) load_bytes(tile, in, 16, full);
  show(out, 16);
}

// Every lane brings its registers of A, B and the metadata.
#define SPARSE(name, shape, types, D, result)                                                                       \
  __global__ void name(const uint4* a, const uint4* b, const unsigned* places, result* d) {                         \
    uint4 x = a[threadIdx.x], y = b[threadIdx.x];                                                                   \
    result& z = d[threadIdx.x];                                                                                     \
    asm("mma.sp::ordered_metadata.sync.aligned." shape ".row.col." types                                            \
        : "+" D(z.x), "+" D(z.y), "+" D(z.z), "+" D(z.w)                                                            \
        : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y), "r"(y.z), "r"(y.w), "r"(places[threadIdx.x])); \
  }
#define OPERANDS " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, "
SPARSE(sparse_halves, "m16n8k32", "f32.f16.f16.f32" OPERANDS "1;", "f", float4)
SPARSE(sparse_bytes, "m16n8k64", "s32.s8.s8.s32" OPERANDS "0;", "r", int4)
SPARSE(sparse_fp8, "m16n8k64", "f32.e4m3.e4m3.f32" OPERANDS "0;", "f", float4)

#if __CUDA_ARCH__ == 900
// Four warps bring the same rows of A. B, of 8 x 32, comes through a map.
__global__ void sparse_group(const uint4* a, MAP b, const unsigned* places, float4* d) {
  begin(512);
  if (!threadIdx.x) load_box(tile, &b, 0, 0, full);
  full.wait(0);
  uint4 x = a[threadIdx.x % 32];
  float4 z = d[threadIdx.x % 32];
  PTX("wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, %9, 1, 1, 1, 1, 0;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(z.x), "+f"(z.y), "+f"(z.z), "+f"(z.w)
      : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "l"(near(tile) >> 4 | 32ull << 32 | 2ull << 62), "r"(places[threadIdx.x % 32]));
  __syncthreads();
  if (threadIdx.x >= 96) d[threadIdx.x % 32] = z;
}
#endif
