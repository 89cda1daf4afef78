// Integer rounding and the two 16-bit floating-point types, in portable code.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace tokspur {

template <class T>
constexpr T divide_up(T value, std::type_identity_t<T> step) {
  return (value + step - 1) / step;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> step) {
  return divide_up(value, step) * step;
}

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

constexpr float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits} >> 15 << 31;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  // Subnormals are whole multiples of 2^-24; the rest only need their exponent moved.
  const uint32_t widened = magnitude < 0x400
                               ? std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                               : (magnitude << 13) + (112U << 23);
  return std::bit_cast<float>(sign | widened);
}

// Rounds to nearest, ties to even. Overflows to infinity.
constexpr uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t narrowed = 0;
  if (magnitude >= (143U << 23)) {
    narrowed = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (magnitude < (113U << 23)) {
    // Floats in [0.5, 1) are 2^-24 apart, so this sum rounds as a subnormal result must.
    narrowed = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126U << 23);
  } else {
    narrowed = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  }
  return static_cast<uint16_t>(bits >> 31 << 15 | narrowed);
}

}  // namespace tokspur
