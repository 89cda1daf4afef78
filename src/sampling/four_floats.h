// The vectors that every processor has.
#pragma once

#include <cstdint>
#include <cstring>

namespace tokspur {

using FourFloats = float __attribute__((vector_size(16)));
using FourFlags = int32_t __attribute__((vector_size(16)));

inline FourFloats load_four(const float* from) {
  FourFloats four;
  std::memcpy(&four, from, sizeof four);
  return four;
}

inline void store_four(float* to, FourFloats four) { std::memcpy(to, &four, sizeof four); }

}  // namespace tokspur
