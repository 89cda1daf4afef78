// Compiles the Metal kernel tree for CUDA. Host headers come first, since the Metal ones define
// `device` and `thread` as macros.
#include "backend/gpu/cuda/kernels.h"

namespace tokspur {
namespace {

std::unordered_map<std::string_view, CudaKernel>& registered_kernels() {
  static std::unordered_map<std::string_view, CudaKernel> kernels;
  return kernels;
}

template <class Body, class = void>
constexpr bool kStartsEarly = false;
template <class Body>
constexpr bool kStartsEarly<Body, decltype(void(Body::starts_early))> = true;

// How many threadgroups a core must be able to hold, or 0 to leave that to the compiler.
template <class Body, class = void>
constexpr int kGroupsPerCore = 0;
template <class Body>
constexpr int kGroupsPerCore<Body, decltype(void(Body::groups_per_core))> = Body::groups_per_core;

}  // namespace

const std::unordered_map<std::string_view, CudaKernel>& cuda_kernels() {
  return registered_kernels();
}

// Buffers are not marked __restrict__, which would let a load rise above the wait for its writer.
#define COUNT_BUFFER(slot, T, name) +1
#define ENTRY(name, Body, BUFFERS)                                                               \
  __global__ __launch_bounds__(                                                                  \
      Body::threads, kGroupsPerCore<Body>) void name(const Body::Args args BUFFERS(PARAMETER)) { \
    __shared__ Body::Shared shared;                                                              \
    if (!kStartsEarly<Body>) admit_next_dispatch();                                              \
    if (!kStartsEarly<Body>) await_earlier_dispatches();                                         \
    const uint index = threadIdx.x;                                                              \
    __builtin_assume(index < Body::threads);                                                     \
    Body::run(args BUFFERS(ARGUMENT), shared,                                                    \
              Thread{blockIdx.x, blockIdx.y, index, index / 32, index % 32});                    \
  }                                                                                              \
  static const bool name##_registered =                                                          \
      registered_kernels()                                                                       \
          .insert({#name,                                                                        \
                   {reinterpret_cast<const void*>(name), Body::threads, sizeof(Body::Args),      \
                    BUFFERS(COUNT_BUFFER)}})                                                     \
          .second;

namespace msl {
#include "backend/gpu/kernels/library.metal"
}  // namespace msl

}  // namespace tokspur
