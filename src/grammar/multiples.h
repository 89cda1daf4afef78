// The arithmetic that tells which digits can still become a multiple of a number.
#pragma once

#include <cstdint>
#include <optional>

namespace tokspur {

// The start of an unsigned decimal number, with at least one digit.
struct NumberPrefix {
  uint64_t digits = 0;  // without the point
  uint32_t tail = 0;    // bytes from the point on
};

// The multiples of `step` from `low` to `high`. All three count units of the last decimal place.
struct Multiples {
  static constexpr uint64_t kLargest = 999'999'999'999'999'999;

  uint64_t step = 1;
  uint64_t low = 0;
  uint64_t high = kLargest;
  uint32_t decimals = 0;

  // Nothing if no number that is small enough goes on with this digit or point.
  std::optional<NumberPrefix> after(NumberPrefix prefix, uint8_t byte) const;
  // The fewest bytes that make the prefix one of the multiples, if any do.
  std::optional<uint32_t> distance(NumberPrefix prefix) const;
};

uint64_t power_of_ten(uint32_t exponent);

}  // namespace tokspur
