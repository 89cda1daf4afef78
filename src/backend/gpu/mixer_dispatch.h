// What the dispatches of attention and of the recurrence have in common.
#pragma once

#include <memory>

#include "backend/gpu/device.h"
#include "backend/gpu/kernels/params.h"
#include "backend/scratch.h"
#include "base/numbers.h"

namespace tokspur {

// Only one mixer runs at a time, so they share these.
struct MixerScratch {
  explicit MixerScratch(DeviceMemory& memory)
      : heads(memory), sums(memory), factors(memory), readers(memory) {}

  Scratch heads;  // their prepared input
  Scratch sums;
  Scratch factors;  // that go with each head
  Scratch readers;  // StepDeltaNet's counters, which are zero unless a dispatch has failed
};

inline const void* address_or_null(const std::unique_ptr<Buffer>& buffer) {
  return buffer ? buffer->all().address : nullptr;
}

// For kernels that give each head of each token to one simdgroup, and move so many bytes for it.
inline Grid head_grid(uint32_t heads, uint32_t tokens, size_t head_bytes) {
  return {32 * kHeadSimds,
          divide_up(heads, kHeadSimds),
          tokens,
          false,
          {.bytes = static_cast<double>(head_bytes * heads * tokens)}};
}

template <class Args>
uint32_t row_count(const Segments<Args>& segments) {
  const Args& last = segments.of[segments.count - 1];
  return last.first_row + last.tokens - segments.of[0].first_row;
}

}  // namespace tokspur
