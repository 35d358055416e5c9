// Just enough of CUDA for g++ to run the kernels. Threads take turns, the last one first.
#include <ucontext.h>

extern "C" double exp(double);

#define __global__
#define __device__

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

template <typename T> void atomicAdd(T* total, T value) { *total += value; }

// Switching threads is slow, so a kernel that has barriers gets blocks of this many.
enum { FIBERS = 3 };
static ucontext_t scheduler, fibers[FIBERS];
static int barrier_of[FIBERS], votes, result;  // a barrier is known by its line; 0 is the end
static void (*call)(void**);
static void** arguments;

static inline int wait_at(int line, int vote) {
  barrier_of[threadIdx.x] = line;
  votes |= vote;
  swapcontext(&fibers[threadIdx.x], &scheduler);
  return result;
}
#define __syncthreads() wait_at(__LINE__, 0)
#define __syncthreads_or(vote) wait_at(__LINE__, vote)

static void run_fiber() {
  call(arguments);
  barrier_of[threadIdx.x] = 0;
}

// False if the threads do not all meet at the same barriers, which can hang a GPU.
static bool run_block_with_barriers() {
  static char stacks[FIBERS][1 << 18];
  for (int t = 0; t < FIBERS; ++t) {
    getcontext(&fibers[t]);
    fibers[t].uc_stack.ss_sp = stacks[t];
    fibers[t].uc_stack.ss_size = sizeof stacks[t];
    fibers[t].uc_link = &scheduler;
    makecontext(&fibers[t], run_fiber, 0);
  }
  do {
    result = votes;
    votes = 0;
    for (threadIdx.x = FIBERS; threadIdx.x--;) swapcontext(&scheduler, &fibers[threadIdx.x]);
    for (int t = 1; t < FIBERS; ++t)
      if (barrier_of[t] != barrier_of[0]) return false;
  } while (barrier_of[0]);
  return true;
}

// As in cuLaunchKernel, `values` points to each argument.
extern "C" bool run_grid(void (*kernel)(void**), void** values, int blocks, int threads,
                         bool has_barriers) {
  call = kernel;
  arguments = values;
  gridDim.x = blocks;
  blockDim.x = has_barriers ? FIBERS : threads;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    if (!has_barriers)
      for (threadIdx.x = threads; threadIdx.x--;) call(arguments);
    else if (!run_block_with_barriers())
      return false;
  }
  return true;
}
