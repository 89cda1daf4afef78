// The entry points of kernels/library.metal, as nvcc compiled them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>

namespace tokspur {

struct CudaKernel {
  const void* function;
  uint32_t threads;
  size_t argument_bytes;
  size_t buffers;
};

const std::unordered_map<std::string_view, CudaKernel>& cuda_kernels();

}  // namespace tokspur
