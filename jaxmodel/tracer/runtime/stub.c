// The fixed part of the stand-in libcudart; stub.py appends a function for each call. It holds no logic of CUDA's:
// it sends a call's arguments to Python, and then does to the program's memory what client.py asks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int channel = -1;
static pid_t owner;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread int last_error;

static void fail(const char* why) {
  fprintf(stderr, "jaxmodel: %s\n", why);
  _exit(1);
}

// Python has hung up, because it has all that it wants or because it died.
static void leave(void) {
  if (!ftrylockfile(stdout)) fflush(stdout);
  _exit(0);
}

static void* watch(void* unused) {
  struct pollfd hangup = {channel, POLLRDHUP};
  while (poll(&hangup, 1, -1) < 1) {}
  pthread_mutex_lock(&lock);  // a thread in a call first does what Python left for it
  leave();
  return unused;
}

static void transfer(char* data, size_t size, int sending) {
  while (size) {
    ssize_t done = sending ? send(channel, data, size, MSG_NOSIGNAL) : recv(channel, data, size, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0 && errno == EFAULT) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);  // as NVIDIA's would on that pointer
    if (done <= 0) leave();
    data += done, size -= done;
  }
}

// Connects, and maps device memory at the device's own addresses.
static void attach(void) {
  const char* name = getenv("JAXMODEL_RUNTIME");
  struct sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path + 1, name ? name : "", sizeof address.sun_path - 2);
  socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
  channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control;
  char byte;
  struct iovec part = {&byte, 1};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  if (connect(channel, (struct sockaddr*)&address, length) || recvmsg(channel, &message, 0) != 1) fail("the run has ended");
  int file = *(int*)CMSG_DATA(&control.header);
  if (mmap((void*)START, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != (void*)START) fail("cannot map device memory");
  madvise((void*)START, SIZE, MADV_DONTDUMP);
  close(file);
  owner = getpid();

  sigset_t all, before;  // the program's signals are for its own threads
  pthread_t watcher;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_create(&watcher, 0, watch, 0);
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

static long obey(void) {
  for (;;) {
    struct { long kind; char *to, *from; size_t size, rows, to_pitch, from_pitch; } c;
    transfer((char*)&c, sizeof c, 0);
    switch (c.kind) {
      case RETURN: return c.size;
      case READ: transfer(c.from, c.size, 1); break;
      case READ_POINTED: transfer(*(char**)c.from, c.size, 1); break;
      case MEASURE: c.size = c.from ? strlen(c.from) : 0, transfer((char*)&c.size, sizeof c.size, 1); break;
      case WRITE: transfer(c.to, c.size, 0); break;
      case COPY: for (size_t y = 0; y < c.rows; y++) memmove(c.to + y * c.to_pitch, c.from + y * c.from_pitch, c.size); break;
      case FILL: for (size_t y = 0; y < c.rows; y++) memset(c.to + y * c.to_pitch, (long)c.from, c.size); break;
      case CALL: ((void (*)(char*, size_t, size_t))c.to)(c.from, c.size, c.rows); break;
      case PRINT: for (char byte[4096]; c.size; c.size -= c.rows) {
        c.rows = c.size < sizeof byte ? c.size : sizeof byte;
        transfer(byte, c.rows, 0), fwrite(byte, 1, c.rows, stdout);
      }
    }
  }
}

// `message` starts with its size and the call's number.
static long forward(void* message) {
  if (owner && owner != getpid()) fail("a forked process calls CUDA, which is not supported; exec a program instead");
  int saved = errno;
  pthread_mutex_lock(&lock);
  if (!owner) attach();
  transfer(message, *(int*)message, 1);
  long result = obey();
  pthread_mutex_unlock(&lock);
  errno = saved;
  return result;
}

static int noted(int error) { return error ? last_error = error : 0; }

void jaxmodel_lacks(const char* name) { forward(&(struct { int size, number; const char* name; }){16, LACKS, name}); }

// The driver's functions that are served lie in this library too. Python cannot know their addresses.
static int entry_point(const char* name, void** function, int* found) {
  if (!(*function = dlsym(RTLD_DEFAULT, name))) jaxmodel_lacks(name);
  if (found) *found = 0;
  return 0;
}
#define ENTRY_POINTS(suffix) \
  int cudaGetDriverEntryPoint##suffix(char* name, void** f, long flags, int* found) { return entry_point(name, f, found); } \
  int cudaGetDriverEntryPointByVersion##suffix(char* name, void** f, int v, long flags, int* found) { return entry_point(name, f, found); }
ENTRY_POINTS() ENTRY_POINTS(_ptsz)

// These concern only the calling thread.
typedef struct { unsigned x, y, z; } dim3;
typedef struct { int bits[4], kind; } format;
static __thread struct configuration { dim3 grid, block; size_t shared; void* stream; } pending[16];
static __thread unsigned depth;

int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) { int error = last_error; return last_error = 0, error; }
format cudaCreateChannelDesc(int x, int y, int z, int w, int kind) { return (format){{x, y, z, w}, kind}; }
char __cudaInitModule(void) { return 1; }
void __cudaUnregisterFatBinary(void* handle) {
  if (owner == getpid()) forward(&(struct { int size, number; void* handle; }){16, UNREGISTER, handle});
}
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  return pending[depth++ % 16] = (struct configuration){grid, block, shared, stream}, 0;
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  struct configuration c = pending[--depth % 16];
  return *grid = c.grid, *block = c.block, *shared = c.shared, *stream = c.stream, 0;
}
