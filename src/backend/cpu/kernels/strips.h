// What the products with coded and with float panels share.
//
// Both read several panels of a strip abreast. That draws more bandwidth than one stream, and
// keeps a few tokens' sums from waiting for each other.
#pragma once

#include "backend/cpu/kernels/activations.h"

namespace tokspur::cpu::TOKSPUR_ISA {

inline constexpr size_t kPanelStreams = std::min(kStreams, kCellVectors);

using StripSums = std::array<CellValues, kTileTokens>;  // [token][panel]

// Each stream is asked for this far ahead: 20% faster on Zen 3 than leaving it to the hardware.
// Fewer streams must look further to keep as many bytes on their way.
inline constexpr size_t kPrefetchBytes = 4096 / kPanelStreams;

template <size_t kBytes>
TOKSPUR_INLINE void prefetch_ahead(const std::byte* reading) {
  UNROLL for (size_t line = 0; line < kBytes; line += 64) {
    __builtin_prefetch(reading + kPrefetchBytes + line);
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
