// All that a kernel needs beyond plain Metal Shading Language.
#pragma once
#include <metal_stdlib>
using namespace metal;

// Even safe maths may fuse a multiply and an add, in one variant of a kernel and not in another.
#ifdef __METAL_VERSION__
#pragma METAL fp contract(off)
#endif

// With Apple's simdgroup_matrix in it, clang leaves a loop under the plain `unroll` as it is, and
// its arrays then live in memory. ROLLED is for loops whose turns must not share the registers.
#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#elif !defined(UNROLL)
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#endif

struct Thread {
  uint group_x, group_y;  // the threadgroup
  uint index;             // within the threadgroup: 32 * simd + lane
  uint simd, lane;
};

struct NothingShared {
  uint unused;
};

#ifdef __CUDACC__
#define FN __device__ __forceinline__
#include "../cuda/intrinsics.h"
// Whether a thread may have 255 registers and ample threadgroup memory. An Apple GPU has neither.
enum { kRoomyGpu = 1, kMostSharedBytes = 48 << 10 };
#define UNROLL_IF_ROOMY UNROLL
#else
enum { kRoomyGpu = 0, kMostSharedBytes = 32 << 10 };
#define UNROLL_IF_ROOMY ROLLED
#ifndef FN
#define FN inline __attribute__((always_inline))
#endif

FN uint and_or(uint value, uint mask, uint bits) { return (value & mask) | bits; }

// A load of something that is read only once, and need not be cached.
template <class T>
FN T load_once(device const T* from) {
  return *from;
}

// A hint that the 128 bytes here will soon be read.
FN void prefetch(device const float*) {}

// A copy of what a loop loaded in its turn before. `zero` is one that no compiler can know.
template <class T>
FN void take_loaded(thread T& to, thread const T& from, uint /*zero*/) {
  to = from;
}

// A copy that may still be under way until finish_staging(), which precedes the barrier.
FN void stage(threadgroup uint4* to, device const uint4* from) { *to = *from; }
FN void finish_staging() {}

// Where dispatches can overlap, the next may start once all threadgroups have admitted it. A kernel
// that sets `starts_early` makes both calls itself, and may read constant weights before it waits.
// For other kernels, both come first.
FN void admit_next_dispatch() {}
FN void await_earlier_dispatches() {}

// A load that does not come from a core's own cache, which only the wait brings up to date.
FN uint load_fresh(device const uint* from) { return *from; }
#endif

// Metal builds each kernel by itself, after `#define ONE_KERNEL` and `#define WANTED_name ~,
// ENTRY`. The other kernels then have no entry point, so their templates are never instantiated.
#ifdef ONE_KERNEL
#define SECOND(first, second, ...) second
#define SECOND_OF(...) SECOND(__VA_ARGS__)
#define NO_ENTRY(...)
#define ENTRY_FOR(name) SECOND_OF(WANTED_##name, NO_ENTRY, ~)
#else
#define ENTRY_FOR(name) ENTRY
#endif

// KERNEL(name, BUFFERS, Body) defines an entry point. Body is a struct with Args, Shared, threads
// and run(). BUFFERS(X) lists X(slot, element type, name); slot 0 holds the argument block.
#define KERNEL(name, BUFFERS, ...)                                               \
  typedef __VA_ARGS__ name##_body;                                               \
  static_assert(sizeof(name##_body::Shared) <= kMostSharedBytes,                 \
                "threadgroup memory over 32 KiB, or CUDA's 48");                 \
  static_assert(sizeof(name##_body::Args) <= 4096, "argument block over 4 KiB"); \
  ENTRY_FOR(name)(name, name##_body, BUFFERS)
#define PARAMETER(slot, T, name) , device T* name
#define ARGUMENT(slot, T, name) , name

#ifndef ENTRY  // The CUDA and emulator builds bring their own.
#define BOUND_PARAMETER(slot, T, name) , device T* name [[buffer(slot)]]
#define ENTRY(name, Body, BUFFERS)                                                                \
  [[max_total_threads_per_threadgroup(int(Body::threads))]] kernel void name(                     \
      constant Body::Args& args [[buffer(0)]] BUFFERS(BOUND_PARAMETER),                           \
      uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]],   \
      uint simd_index [[simdgroup_index_in_threadgroup]],                                         \
      uint lane [[thread_index_in_simdgroup]]) {                                                  \
    threadgroup Body::Shared shared;                                                              \
    Body::run(args BUFFERS(ARGUMENT), shared, Thread{group.x, group.y, index, simd_index, lane}); \
  }
#endif
