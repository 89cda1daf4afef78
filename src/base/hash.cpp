#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/format.h"
#include "base/numbers.h"
#include "base/parallel.h"

namespace tokspur {

Hash Hash::then(std::span<const std::byte> bytes) const {
  const XXH128_hash_t added = XXH3_128bits(bytes.data(), bytes.size());
  const std::array<uint64_t, 4> both = {low, high, added.low64, added.high64};
  const XXH128_hash_t joined = XXH3_128bits(both.data(), sizeof both);
  return {joined.low64, joined.high64};
}

Hash Hash::then_in_parallel(std::span<const std::byte> bytes) const {
  constexpr size_t kPieceBytes = 4 << 20;
  std::vector<Hash> pieces(divide_up(bytes.size(), kPieceBytes));
  parallel_for(pieces.size(), [&](size_t i) {
    const std::span<const std::byte> rest = bytes.subspan(i * kPieceBytes);
    pieces[i] = Hash().then(rest.first(std::min(kPieceBytes, rest.size())));
  });
  return then(std::as_bytes(std::span(pieces)));
}

std::string Hash::hex() const { return formatted("{:016x}{:016x}", high, low); }

}  // namespace tokspur
