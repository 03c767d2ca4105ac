// A small program for each family of the runtime's calls: `calls NAME`. Each checks its own results.
#include <cooperative_groups.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(3)
#define OK(call) EXPECT((call) == cudaSuccess)

const int N = 256, BYTES = N * sizeof(int);

__global__ void add(int* x, int amount) { x[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
__global__ void twice(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

int* zeros(size_t bytes = BYTES) {
  int* x;
  OK(cudaMalloc(&x, bytes));
  OK(cudaMemset(x, 0, bytes));
  return x;
}

int at(const int* device, int index = N - 1) {
  int value;
  OK(cudaMemcpy(&value, device + index, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

void plain() {
  int host[N], *x = zeros(), *y = zeros();
  for (int i = 0; i < N; i++) host[i] = i;
  OK(cudaMemcpy(x, host, BYTES, cudaMemcpyHostToDevice));
  for (int i = 1; i <= 3; i++) add<<<4, N / 4>>>(x, i);
  twice<<<1, N>>>(x, y);
  add<<<4, N / 4>>>(y, 1);
  OK(cudaMemcpy(host, y, BYTES, cudaMemcpyDefault));
  for (int i = 0; i < N; i++) EXPECT(host[i] == 2 * (i + 6) + 1);
  puts("plain is right");
}

void memory() {
  int *managed, *pinned, *mapped, *pooled, host[N] = {5};
  OK(cudaMallocManaged(&managed, BYTES));
  OK(cudaMallocHost(&pinned, BYTES));
  for (int round = 1; round < 5; round++) {  // the host changes the input without any call
    managed[7] = round / 2;
    twice<<<1, N>>>(managed, pinned);
    OK(cudaDeviceSynchronize());
    EXPECT(pinned[7] == round / 2 * 2);
    pinned[7] = -1;
  }
  OK(cudaHostRegister(host, BYTES, cudaHostRegisterMapped));
  OK(cudaHostGetDevicePointer(&mapped, host, 0));
  add<<<1, N>>>(mapped, 2);
  OK(cudaDeviceSynchronize());
  EXPECT(host[0] == 7 && host[1] == 2 && at(mapped, 0) == 7);
  OK(cudaHostUnregister(host));

  cudaPointerAttributes kind;
  OK(cudaMallocAsync(&pooled, BYTES, 0));
  EXPECT(!cudaPointerGetAttributes(&kind, pooled + 1) && kind.type == cudaMemoryTypeDevice);
  EXPECT(!cudaPointerGetAttributes(&kind, managed) && kind.type == cudaMemoryTypeManaged);
  EXPECT(!cudaPointerGetAttributes(&kind, pinned) && kind.type == cudaMemoryTypeHost);
  EXPECT(!cudaPointerGetAttributes(&kind, host) && kind.type == cudaMemoryTypeUnregistered);
  size_t before, after, total;
  OK(cudaMemGetInfo(&before, &total));
  OK(cudaFreeAsync(pooled, 0));
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(after == before + BYTES);
  for (int i = 0; i < 1000; i++) {  // more, in all, than there are addresses
    OK(cudaMalloc(&pooled, 400 << 20));
    OK(cudaFree(pooled));
  }
}

void boxes() {
  int *rows, host[4][3][8], back[4][3][8] = {};
  for (int i = 0; i < 96; i++) host[i / 24][i / 8 % 3][i % 8] = i;
  size_t pitch;
  OK(cudaMallocPitch(&rows, &pitch, 32, 3));
  OK(cudaMemcpy2D(rows, pitch, host, 32, 32, 3, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(rows, pitch, 0xFF, 4, 3));
  add<<<1, 8>>>(rows + 2 * pitch / 4, 100);
  OK(cudaMemcpy2D(back, 32, rows, pitch, 32, 3, cudaMemcpyDeviceToHost));
  EXPECT(back[0][1][0] == -1 && back[0][1][1] == 9 && back[0][2][0] == 99 && back[0][2][7] == 123);

  cudaMemcpy3DParms in = {}, out = {};
  in.extent = make_cudaExtent(32, 3, 4), in.srcPtr = make_cudaPitchedPtr(host, 32, 8, 3), in.kind = cudaMemcpyDefault;
  OK(cudaMalloc3D(&in.dstPtr, in.extent));
  OK(cudaMemcpy3D(&in));
  OK(cudaMemset3D(in.dstPtr, 0, make_cudaExtent(8, 2, 3)));
  out.srcPtr = in.dstPtr, out.srcPos = make_cudaPos(4, 1, 2), out.dstPtr = make_cudaPitchedPtr(back, 32, 8, 3);
  out.extent = make_cudaExtent(8, 2, 2), out.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemcpy3D(&out));
  EXPECT(back[0][0][0] == 0 && back[0][0][1] == host[2][1][2] && back[1][1][0] == host[3][2][1]);
}

__constant__ int factors[2] = {1, 1};
__device__ int sum = 10;
__managed__ int visits = 1;
__global__ void accumulate() { sum += factors[1], visits++; }
__global__ void look_up(int* out) { *out = factors[1]; }

__global__ void overrun(int index) { if (factors[index] + (&sum)[index] == 12345) __trap(); }

void symbols() {
  overrun<<<1, 1>>>(1000);
  int value = 5, *address, *out = zeros();
  accumulate<<<1, 1>>>();
  OK(cudaMemcpyToSymbol(factors, &value, 4, 4));
  accumulate<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, sum, 4));
  OK(cudaGetSymbolAddress((void**)&address, sum));
  EXPECT(value == 16 && at(address, 0) == 16 && visits == 3);
  for (value = 0; value < 6; value++) {  // only the constant tells these launches apart
    OK(cudaMemcpyToSymbol(factors, &value, 4, 4));
    look_up<<<1, 1>>>(out);
    EXPECT(at(out, 0) == value);
  }
  EXPECT(cudaMemcpyToSymbol(factors, &value, 4, 8) == cudaErrorInvalidValue);
  OK(cudaThreadExit());  // an old name of cudaDeviceReset
  OK(cudaMemcpyFromSymbol(&value, sum, 4));
  EXPECT(value == 10);
}

void count_call(void* counter) { ++*(int*)counter; }
void* worker(void* x) {
  for (int i = 0; i < 20; i++) add<<<1, N, 0, cudaStreamPerThread>>>((int*)x, 1);
  return 0;
}

void streams() {
  cudaStream_t first, second;
  cudaEvent_t ready;
  int *x = zeros(), *y = zeros(), calls = 0;
  OK(cudaStreamCreate(&first));
  OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  OK(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));
  add<<<1, N, 0, first>>>(x, 4);
  OK(cudaEventRecord(ready, first));
  OK(cudaStreamWaitEvent(second, ready));
  twice<<<1, N, 0, second>>>(x, y);
  OK(cudaLaunchHostFunc(second, count_call, &calls));
  OK(cudaStreamSynchronize(second));
  EXPECT(calls == 1 && at(y) == 8);
  pthread_t threads[2];
  pthread_create(threads, 0, worker, x), pthread_create(threads + 1, 0, worker, y);
  pthread_join(threads[0], 0), pthread_join(threads[1], 0);
  EXPECT(at(x) == 24 && at(y) == 28);
}

void timers() {
  cudaEvent_t start, stop;
  int* x = zeros(64 * BYTES);
  float milliseconds;
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&stop));
  add<<<64, N>>>(x, 1);
  OK(cudaEventRecord(start));
  for (int i = 0; i < 3; i++) add<<<64, N>>>(x, 1);
  OK(cudaEventRecord(stop));
  OK(cudaEventElapsedTime(&milliseconds, start, stop));
  printf("%g\n", milliseconds);
}

void graphs() {
  cudaStream_t origin, side;
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  int *x = zeros(), *y = zeros(), result = 0;
  cudaStreamCreate(&origin), cudaStreamCreate(&side), cudaEventCreate(&fork), cudaEventCreate(&join);
  OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  add<<<1, N, 0, origin>>>(x, 1);
  cudaEventRecord(fork, origin), cudaStreamWaitEvent(side, fork);
  twice<<<1, N, 0, side>>>(x, y);
  cudaEventRecord(join, side), cudaStreamWaitEvent(origin, join);
  OK(cudaMemcpyAsync(&result, y, 4, cudaMemcpyDeviceToHost, origin));
  OK(cudaStreamEndCapture(origin, &graph));
  EXPECT(at(x) == 0);
  OK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(executable, origin));
  OK(cudaStreamSynchronize(origin));
  EXPECT(result == 6);

  // Built by hand, with the later node added first.
  int amount = 1;
  void* arguments[] = {&x, &amount};
  cudaKernelNodeParams kernel = {(void*)add, 1, N, 0, arguments};
  cudaMemsetParams fill = {x, 0, 1000, 4, N, 1};
  cudaGraphNode_t later, earlier;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&later, graph, 0, 0, &kernel));
  OK(cudaGraphAddMemsetNode(&earlier, graph, 0, 0, &fill));
  OK(cudaGraphAddDependencies(graph, &earlier, &later, 0, 1));
  OK(cudaGraphInstantiate(&executable, graph));
  amount = 7;
  OK(cudaGraphLaunch(executable, 0));
  EXPECT(at(x) == 1001);
  OK(cudaGraphExecKernelNodeSetParams(executable, later, &kernel));
  OK(cudaGraphLaunch(executable, 0));
  EXPECT(at(x) == 1007);
}

__global__ void staged(int* x) {
  extern __shared__ int stage[];
  stage[14000] = 3;
  __syncthreads();
  x[threadIdx.x] = stage[14000 + x[0]];
}

void device() {
  cudaDeviceProp p;
  cudaFuncAttributes attributes;
  int sms, blocks, few, *x = zeros();
  OK(cudaGetDeviceProperties(&p, 0));
  OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  OK(cudaFuncGetAttributes(&attributes, add));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&few, add, 32, 40 << 10));
  EXPECT(sms == p.multiProcessorCount && p.warpSize == 32 && p.maxThreadsDim[2] == 64 && p.totalGlobalMem);
  printf("%s %d.%d %d %d %d %d %d\n", p.name, p.major, p.minor, sms, p.l2CacheSize >> 20, attributes.binaryVersion, blocks, few);
  staged<<<1, 1, 60000>>>(x);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
  staged<<<1, 1, 60000>>>(x);
  EXPECT(at(x, 0) == 3);
}

__global__ void reverse(int* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  x[i] = i;
  cooperative_groups::this_grid().sync();
  int other = x[N - 1 - i];
  cooperative_groups::this_grid().sync();
  x[i] = other;
}

void cooperative() {
  int* x = zeros();
  void* arguments[] = {&x};
  for (int i = 0; i < 2; i++) OK(cudaLaunchCooperativeKernel((void*)reverse, 8, N / 8, arguments));
  EXPECT(at(x, 0) == N - 1 && at(x) == 0);
  EXPECT(cudaLaunchCooperativeKernel((void*)reverse, 1 << 20, 32, arguments) == cudaErrorCooperativeLaunchTooLarge);
  cudaLaunchConfig_t configuration = {1, N};
  OK(cudaLaunchKernelEx(&configuration, add, x, 5));
  EXPECT(at(x) == 5);
}

__global__ void paint(cudaSurfaceObject_t surface) { surf2Dwrite(-8.f, surface, 4 * threadIdx.x, 1); }
__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t line, float* out) {
  out[0] = tex2D<float>(image, 2.f, .5f), out[1] = tex2D<float>(image, .5f, 9.f), out[2] = tex1Dfetch<float>(line, 5);
}

void textures() {
  float texels[2][4] = {{0, 2, 4, 6}, {1, 3, 5, 7}}, *out = (float*)zeros(), *linear = (float*)zeros(), found[3];
  cudaResourceDesc array = {cudaResourceTypeArray}, line = {cudaResourceTypeLinear};
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  OK(cudaMallocArray(&array.res.array.array, &format, 4, 2, cudaArraySurfaceLoadStore));
  OK(cudaMemcpy2DToArray(array.res.array.array, 0, 0, texels, 16, 16, 2, cudaMemcpyHostToDevice));
  OK(cudaMemcpy(linear, texels, sizeof texels, cudaMemcpyHostToDevice));
  line.res.linear = {linear, format, sizeof texels};
  cudaTextureDesc point = {}, smooth = {{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
  cudaTextureObject_t image, fetched;
  cudaSurfaceObject_t surface;
  OK(cudaCreateTextureObject(&image, &array, &smooth, 0));
  OK(cudaCreateTextureObject(&fetched, &line, &point, 0));
  OK(cudaCreateSurfaceObject(&surface, &array));
  for (float corner : {1.f, -8.f}) {
    sample<<<1, 1>>>(image, fetched, out);
    OK(cudaMemcpy(found, out, sizeof found, cudaMemcpyDeviceToHost));
    EXPECT(found[0] == 3 && found[1] == corner && found[2] == 3);
    paint<<<1, 4>>>(surface);
  }
}

__global__ void greet(int n) { printf("kernel %d\n", n); }

void printing() {
  puts("before");
  for (int i = 0; i < 3; i++) {
    greet<<<1, 1>>>(7);
    puts("launched");
    OK(cudaDeviceSynchronize());
  }
}

void repeats() {
  int *x = zeros(), *y = zeros();
  for (int i = 0; i < 10; i++) twice<<<1, N>>>(x, y);  // changes nothing after the first
  for (int i = 0; i < 10; i++) {                       // the same input each time, which it changes
    OK(cudaMemset(x, 0, BYTES));
    add<<<1, N>>>(x, 3);
    EXPECT(at(x) == 3);
  }
  for (int i = 0; i < 10; i++) add<<<1, N>>>(x, 1);  // never the same
  twice<<<1, N>>>(x, y);
  EXPECT(at(y) == 26);
}

__global__ void tally(const int* keys, int* bins) { atomicAdd(bins + keys[threadIdx.x], 1); }
__global__ void say(const char* text) { printf("%s\n", text); }

// Launches that look alike, but read what no plain load shows.
void hidden_reads() {
  int *keys = zeros(), *bins = zeros();
  for (int i = 0; i < 10; i++) tally<<<1, N>>>(keys, bins);
  EXPECT(at(bins, 0) == 10 * N);
  for (const char* text : {"a", "b"}) {
    OK(cudaMemcpy(keys, text, 2, cudaMemcpyHostToDevice));
    say<<<1, 1>>>((char*)keys);
  }
  OK(cudaDeviceSynchronize());
}

__global__ void await(volatile int* flag) {
  while (!flag[0]) {}
  flag[1] = 2;
}

void handshake() {
  int* flag;
  OK(cudaMallocHost(&flag, 8));
  flag[0] = 0;
  await<<<1, 1>>>(flag);
  flag[0] = 1;
  OK(cudaDeviceSynchronize());
  EXPECT(flag[1] == 2);
}

__device__ __noinline__ int depth(int n) {
  volatile int frame[16];
  frame[n % 16] = 1;
  return n ? depth(n - 1) + frame[n % 16] : 0;
}
__global__ void descend(int* x, int n) { *x = depth(n); }

void recursion() {
  int* x = zeros();
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 64 << 10));
  descend<<<1, 1>>>(x, 400);
  EXPECT(at(x, 0) == 400);
}

void refusals() {
  int host[2 * N], *x = zeros();
  add<<<1, 2048>>>(x, 1);
  EXPECT(cudaPeekAtLastError() == cudaErrorInvalidConfiguration && cudaGetLastError() && !cudaGetLastError());
  EXPECT(cudaMemcpy(host, x, 2 * BYTES, cudaMemcpyDeviceToHost) == cudaErrorInvalidValue);
  EXPECT(cudaFree(x + 1) == cudaErrorInvalidValue && cudaSetDevice(1) == cudaErrorInvalidDevice);
  EXPECT(!strcmp(cudaGetErrorName(cudaMalloc(&x, 1L << 50)), "cudaErrorMemoryAllocation"));
  add<<<1, N + 32>>>(zeros(), 1);  // a small overrun passes, as on a GPU
}

__global__ void count_up(volatile long* counter) {
  while (++*counter) {}
}

// Each of these ends badly, after one good launch.
void begin() {
  add<<<1, N>>>(zeros(), 1);
  OK(cudaDeviceSynchronize());
  printf("%d\n", getpid()), fflush(stdout);
}
void crash() { begin(), abort(); }
void status() { begin(), exit(9); }
void stray() { begin(), add<<<1, N>>>(0, 1); }
void lacking() { begin(), cudaIpcCloseMemHandle(0); }
void host_hangs() { begin(), pause(); }
void kernel_hangs() { begin(), count_up<<<1, 1>>>((long*)zeros()); }
void idle() {}

int main(int, char** arguments) {
#define CASE(name) if (!strcmp(arguments[1], #name)) return name(), 0;
  CASE(plain) CASE(memory) CASE(boxes) CASE(symbols) CASE(streams) CASE(timers) CASE(graphs) CASE(device)
  CASE(cooperative) CASE(textures) CASE(printing) CASE(repeats) CASE(handshake) CASE(recursion) CASE(refusals)
  CASE(crash) CASE(status) CASE(stray) CASE(lacking) CASE(host_hangs) CASE(kernel_hangs) CASE(idle)
  CASE(hidden_reads)
  return 2;
}
