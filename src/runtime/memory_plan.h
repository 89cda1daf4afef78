// How a machine's memory is shared out, and how long a context that leaves. Pure logic.
#pragma once

#include <cstdint>

#include "backend/gpu/device.h"

namespace tokspur {

// In bytes.
struct MemoryBudget {
  bool separate_gpu = false;   // whether the model is held in memory other than the host's
  uint64_t model_ceiling = 0;  // of the memory that holds the model, which --max-memory limits
  uint64_t host_ceiling = 0;   // the same, unless the GPU is separate
  uint64_t request_room = 0;   // kept free on the host; a larger request evicts caches
  uint64_t driver = 0;         // of a separate GPU, with what it adds as kernels first run
};

// `max_memory` is 0 for the default, and `gpu` is null for the CPU.
MemoryBudget memory_budget(uint64_t machine_bytes, uint64_t max_memory, const DeviceFacts* gpu);

// In bytes, but for the first.
struct MemoryNeeds {
  uint32_t trained_context = 0;
  uint64_t weights = 0;
  uint64_t working = 0;  // scratch and recurrent states
  uint64_t kv_per_token = 0;
  uint64_t process = 0;  // measured, on the host
  uint64_t driver = 0;   // measured, on a separate GPU
  // On the host, until the model is loaded: the weights as they are repacked, and all beside them.
  uint64_t loading_peak = 0;
  uint64_t beside_loading = 0;
};

// The context: `wanted` or, for 0, as much as fits. Throws MemoryError, with the sums, if the model
// cannot be loaded, or if that context does not fit or is too small to be of use.
uint32_t plan_context(const MemoryBudget& budget, const MemoryNeeds& needs, uint32_t wanted);

}  // namespace tokspur
