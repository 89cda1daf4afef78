#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <span>

namespace tokspur {

// Whether two arrays, [rows][width], are equal bit for bit. If not, it says where.
inline testing::AssertionResult same_bytes(std::span<const float> got, std::span<const float> want,
                                           size_t width) {
  if (got.size() != want.size()) {
    return testing::AssertionFailure() << got.size() << " values, not " << want.size();
  }
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::bit_cast<uint32_t>(got[i]) != std::bit_cast<uint32_t>(want[i])) {
      return testing::AssertionFailure() << "row " << i / width << ", column " << i % width << ": "
                                         << got[i] << ", not " << want[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tokspur
