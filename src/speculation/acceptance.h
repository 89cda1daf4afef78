// Which sources may propose tokens, and what they gave.
#pragma once

#include <cstdint>

namespace tokspur {

enum class Speculate : uint8_t { automatic, off, lookup, draft };

struct SourceStats {
  uint64_t rounds = 0;    // that verified its tokens
  uint64_t proposed = 0;  // tokens that were verified
  uint64_t accepted = 0;  // of those
};

struct AcceptanceStats {
  SourceStats lookup;
  SourceStats draft;
  uint64_t plain_steps = 0;

  uint64_t proposed() const { return lookup.proposed + draft.proposed; }
  uint64_t accepted() const { return lookup.accepted + draft.accepted; }
};

}  // namespace tokspur
