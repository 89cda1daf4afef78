#include "grammar/multiples.h"

#include <algorithm>
#include <numeric>

namespace tokspur {
namespace {

// Whether one of the `width` values from `first` on is a multiple that so many decimals can write.
bool holds_multiple(const Multiples& multiples, uint64_t first, uint64_t width, uint32_t decimals) {
  const uint64_t last = std::min(first + width - 1, multiples.high);
  first = std::max(first, multiples.low);
  const uint64_t grain = power_of_ten(multiples.decimals - decimals);
  const uint64_t factor = grain / std::gcd(grain, multiples.step);
  return last / factor / multiples.step * multiples.step * factor >= first;
}

}  // namespace

uint64_t power_of_ten(uint32_t exponent) {
  uint64_t power = 1;
  for (; exponent > 0; --exponent) power *= 10;
  return power;
}

std::optional<NumberPrefix> Multiples::after(NumberPrefix prefix, uint8_t byte) const {
  if (byte == '.') {
    if (prefix.tail > 0 || decimals == 0) return std::nullopt;
    return NumberPrefix{prefix.digits, 1};
  }
  const bool is_full = prefix.tail > 0 ? prefix.tail > decimals : prefix.digits == 0;
  if (is_full || prefix.digits > high / 10) return std::nullopt;
  return NumberPrefix{10 * prefix.digits + (byte - '0'), prefix.tail + uint32_t{prefix.tail > 0}};
}

std::optional<uint32_t> Multiples::distance(NumberPrefix prefix) const {
  std::optional<uint32_t> fewest;
  const uint32_t written = prefix.tail - uint32_t{prefix.tail > 0};
  uint64_t width = power_of_ten(decimals - written);
  for (uint32_t whole = 0; prefix.digits <= high / width; ++whole, width *= 10) {
    for (uint32_t total = std::max(written, uint32_t{prefix.tail > 0}); total <= decimals;
         ++total) {
      if (!holds_multiple(*this, prefix.digits * width, width, total)) continue;
      const uint32_t bytes = whole + total + uint32_t{total > 0} - prefix.tail;
      fewest = std::min(bytes, fewest.value_or(bytes));
      break;
    }
    if (prefix.tail > 0 || prefix.digits == 0) break;  // the whole part is complete
  }
  return fewest;
}

}  // namespace tokspur
