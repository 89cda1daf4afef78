// The operators on a GPU. It multiplies in bfloat16 and sums in float32.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/gpu/device.h"
#include "backend/gpu/variants.h"

namespace tokspur {

// Without an autotuner, matmuls take their usual variants.
std::unique_ptr<Backend> make_gpu_backend(std::unique_ptr<Device> device, Ledger& ledger,
                                          Autotuner autotuner = {});
// On a device that outlives it.
std::unique_ptr<Backend> make_gpu_backend(Device& device, Ledger& ledger, Autotuner autotuner = {});

}  // namespace tokspur
