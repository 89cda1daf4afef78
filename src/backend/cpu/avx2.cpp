// The kernels for x86-64 with AVX2, FMA and F16C.
#ifdef __x86_64__

#include <immintrin.h>

#include "backend/cpu/kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define TOKSPUR_ISA avx2
namespace tokspur::cpu::avx2 {
constexpr uint32_t kLanes = 8;
}  // namespace tokspur::cpu::avx2

#include "backend/cpu/kernels/vectors.h"

namespace tokspur::cpu::avx2 {

TOKSPUR_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

TOKSPUR_INLINE Floats load_f16(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

TOKSPUR_INLINE Floats load_bf16(const void* from) {
  return bits_as<Floats>(bits_as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
}

TOKSPUR_INLINE Floats load_int8(const void* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}

TOKSPUR_INLINE Floats load_uint8(const void* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

TOKSPUR_INLINE void store_f16(uint16_t* to, Floats vector) {
  const __m128i halves = _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(to, &halves, sizeof halves);
}

// 16-bit sums, which may wrap around on their way as long as the result fits.
using Shorts = uint16_t __attribute__((vector_size(32)));

// The sums of neighbouring products of unsigned and signed bytes. They saturate beyond 16 bits.
TOKSPUR_INLINE Shorts pair_products(Words codes, __m256i activations) {
  return bits_as<Shorts>(_mm256_maddubs_epi16(bits_as<__m256i>(codes), activations));
}

// The corrections are what dot()'s two 16-bit sums start from, to take the codes' zero off:
// -8 times the activations of the whole cell, then -32 times those of each half.
TOKSPUR_INLINE void store_codes(const std::array<Ints, kCellVectors>& codes, CodedCell& cell) {
  const __m256i low = _mm256_packs_epi32(bits_as<__m256i>(codes[0]), bits_as<__m256i>(codes[1]));
  const __m256i high = _mm256_packs_epi32(bits_as<__m256i>(codes[2]), bits_as<__m256i>(codes[3]));
  // Packing works within each half of the vector, and so leaves the quads out of order.
  const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(cell.codes.data(), &bytes, sizeof bytes);

  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  Shorts sums = -pair_products(Words{} + each_byte(8), bytes);
  sums += bits_as<Shorts>(swap_lanes<1>(bits_as<Words>(sums), kEachLane));
  sums += bits_as<Shorts>(swap_lanes<2>(bits_as<Words>(sums), kEachLane));
  const auto halves = bits_as<Words>(sums * 4);
  sums += bits_as<Shorts>(swap_lanes<4>(bits_as<Words>(sums), kEachLane));
  cell.corrections = {bits_as<Words>(sums)[0], halves[0], halves[4]};
}

// Full bytes could saturate, so they are multiplied as two *planes* of nibbles.
template <uint32_t kBits>
using DotOperand = std::array<Words, kBits == 8 ? 2 : 1>;

template <uint32_t kBits, uint32_t kZero>
TOKSPUR_INLINE DotOperand<kBits> dot_operand(Words quad) {
  if constexpr (kBits == 8) {
    return {quad & each_byte(15), quad >> 4 & each_byte(15)};
  } else {
    return {quad};
  }
}

TOKSPUR_INLINE DotOperand<8> look_up(const DotOperand<8>& levels, Words quad) {
  DotOperand<8> planes;
  UNROLL for (size_t i = 0; i < planes.size(); ++i) {
    planes[i] =
        bits_as<Words>(_mm256_shuffle_epi8(bits_as<__m256i>(levels[i]), bits_as<__m256i>(quad)));
  }
  return planes;
}

template <uint32_t kBits, uint32_t kZero, size_t kGroups, size_t kTokens>
TOKSPUR_INLINE std::array<Ints, kGroups * kTokens> dot(const DotOperand<kBits>* operands,
                                                       const CodedCell* x) {
  constexpr size_t kPlanes = kBits == 8 ? 2 : 1;
  // A *run* is as many quads as a 16-bit sum holds: 16 products of up to 16 * 127, or 8 of twice
  // that.
  constexpr size_t kRuns = kBits / kPlanes == 4 ? 1 : 2;
  constexpr size_t kRunQuads = kCellQuads / kRuns;
  static_assert(kGroups <= kRuns &&
                (kZero == 0 ? kBits <= 5 : kZero == 1 << (kBits - 1) && kBits != 5));

  std::array<Ints, kGroups * kTokens> totals{};
  UNROLL for (size_t run = 0; run < kRuns; ++run) {
    std::array<std::array<Shorts, kPlanes>, kTokens> sums{};
    if constexpr (kZero != 0) {
      UNROLL for (size_t t = 0; t < kTokens; ++t) {
        sums[t].back() = bits_as<Shorts>(Words{} + x[t].corrections[kRuns - 1 + run]);
      }
    }
    UNROLL for (size_t step = 0; step < kRunQuads; ++step) {
      const size_t i = run * kRunQuads + step;
      DotOperand<kBits> operand = operands[i];
      // Two planes outnumber the registers. Fetch them once, and not again for each token.
      if constexpr (kPlanes == 2) asm volatile("" : "+x"(operand[0]), "+x"(operand[1]));
      UNROLL for (size_t t = 0; t < kTokens; ++t) {
        const __m256i quad = _mm256_set1_epi32(load<int32_t>(&x[t].codes[4 * i]));
        UNROLL for (size_t plane = 0; plane < kPlanes; ++plane) {
          Shorts sum = sums[t][plane] + pair_products(operand[plane], quad);
          // Left free, GCC does all the multiplies first and runs out of registers.
          asm volatile("" : "+x"(sum));
          sums[t][plane] = sum;
        }
      }
    }
    UNROLL for (size_t t = 0; t < kTokens; ++t) {
      UNROLL for (size_t plane = 0; plane < kPlanes; ++plane) {
        totals[run % kGroups * kTokens + t] += bits_as<Ints>(_mm256_madd_epi16(
            bits_as<__m256i>(sums[t][plane]), _mm256_set1_epi16(plane == 0 ? 1 : 16)));
      }
    }
  }
  return totals;
}

}  // namespace tokspur::cpu::avx2

#include "backend/cpu/kernels/table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

constinit const tokspur::cpu::Kernels tokspur::cpu::kAvx2Kernels = avx2::kTable;

#endif
