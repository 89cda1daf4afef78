// The kernel tree, compiled by this Mac's own Metal compiler.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "backend/gpu/metal/metal.h"

namespace tokspur::metal {

// Numbered as the kernels' TENSOR_OPS.
enum class Tier : uint8_t { simdgroup_matrices, tensor_operations, packed_operands };

using Pipelines = std::map<std::string, Owned<MTL::ComputePipelineState>, std::less<>>;

// All or nothing, since a library can compile and still fail when a pipeline is built from it.
// Throws DeviceError with the compiler's message.
Pipelines compile_pipelines(MTL::Device& gpu, Tier tier);

}  // namespace tokspur::metal
