// 128-bit XXH3 hashes, which name and check stored data. They guard against accidents, not attacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tokspur {

struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;

  // The hash of all that this one covers, and then `bytes`. It depends on where the cuts are.
  [[nodiscard]] Hash then(std::span<const std::byte> bytes) const;
  [[nodiscard]] Hash then(std::string_view text) const {
    return then(std::as_bytes(std::span(text)));
  }
  // Another hash than then()'s, made on all processors.
  [[nodiscard]] Hash then_in_parallel(std::span<const std::byte> bytes) const;

  std::string hex() const;  // 32 digits
  bool operator==(const Hash&) const = default;
};

}  // namespace tokspur
