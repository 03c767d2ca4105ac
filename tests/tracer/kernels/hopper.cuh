// PTX for mbarriers, TMA and clusters.
struct __align__(64) Map { char bytes[128]; };
#define MAP const __grid_constant__ Map
#define PTX asm volatile
typedef unsigned long long u64;

__device__ unsigned near(const void* p) { return __cvta_generic_to_shared(p); }
__device__ unsigned in_block(unsigned address, unsigned rank) {
  PTX("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
__device__ unsigned own_rank() {
  unsigned rank;
  PTX("mov.u32 %0, %cluster_ctarank;" : "=r"(rank));
  return rank;
}
__device__ void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

struct Barrier {
  u64 state;
  __device__ void init(int count) { PTX("mbarrier.init.shared.b64 [%0], %1;" ::"r"(near(this)), "r"(count)); }
  __device__ void arrive() { PTX("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(near(this)) : "memory"); }
  __device__ void expect(int bytes) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(near(this)), "r"(bytes) : "memory");
  }
  __device__ void wait(int parity) {
    PTX("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}"
        ::"r"(near(this)), "r"(parity) : "memory");
  }
};

#define LOAD "shared::cluster.global.mbarrier::complete_tx::bytes"
#define FINISH_STORES PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory")
__device__ void load_bytes(void* to, const void* from, int bytes, Barrier& full) {
  PTX("cp.async.bulk." LOAD " [%0], [%1], %2, [%3];" ::"r"(near(to)), "l"(from), "r"(bytes), "r"(near(&full)) : "memory");
}
__device__ void load_box(void* to, const Map* map, int x, int y, Barrier& full) {
  PTX("cp.async.bulk.tensor.2d." LOAD " [%0], [%1, {%2, %3}], [%4];"
      ::"r"(near(to)), "l"(map), "r"(x), "r"(y), "r"(near(&full)) : "memory");
}
