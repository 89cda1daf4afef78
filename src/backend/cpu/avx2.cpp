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

TOKSPUR_INLINE void store_bytes(int8_t* to, const std::array<Ints, kCellVectors>& codes) {
  const __m256i low = _mm256_packs_epi32(bits_as<__m256i>(codes[0]), bits_as<__m256i>(codes[1]));
  const __m256i high = _mm256_packs_epi32(bits_as<__m256i>(codes[2]), bits_as<__m256i>(codes[3]));
  // Packing works within each half of the vector, and so leaves the quads out of order.
  const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(to, &bytes, sizeof bytes);
}

// The byte multiply takes unsigned codes, and saturates when a pair of products passes 16 bits.
// Full bytes could, so they go in as two nibbles.
template <uint32_t kBits>
using DotOperand = std::array<Words, kBits == 8 ? 2 : 1>;

template <uint32_t kBits>
constexpr uint32_t kDotZero = 0;

template <uint32_t kBits>
TOKSPUR_INLINE DotOperand<kBits> dot_operand(Words quad) {
  if constexpr (kBits == 8) {
    return {quad & each_byte(15), quad >> 4 & each_byte(15)};
  } else {
    return {quad};
  }
}

template <uint32_t kBits, size_t kQuads, size_t kTokens>
TOKSPUR_INLINE std::array<Ints, kTokens> dot(const DotOperand<kBits>* operands, const CodedCell* x,
                                             size_t first_quad) {
  using Shorts = int16_t __attribute__((vector_size(32)));
  constexpr size_t kPlanes = kBits == 8 ? 2 : 1;
  // How many pairs of products a 16-bit sum holds: 8 for 4-bit codes, 4 for 5 and 2 for 6.
  constexpr size_t kRun = 32767 / (2 * 127 * ((1 << kBits / kPlanes) - 1));
  static_assert(kQuads % kRun == 0);
  std::array<Ints, kTokens> totals{};
  UNROLL for (size_t run = 0; run < kQuads; run += kRun) {
    std::array<Shorts, kTokens * kPlanes> sums{};
    UNROLL for (size_t step = 0; step < kRun; ++step) {
      const size_t i = first_quad + run + step;
      UNROLL for (size_t t = 0; t < kTokens; ++t) {
        const __m256i quad = _mm256_set1_epi32(load<int32_t>(&x[t].codes[4 * i]));
        UNROLL for (size_t plane = 0; plane < kPlanes; ++plane) {
          const auto codes = bits_as<__m256i>(operands[i][plane]);
          Shorts sum =
              sums[t * kPlanes + plane] + bits_as<Shorts>(_mm256_maddubs_epi16(codes, quad));
          // Left free, GCC does all the multiplies first and runs out of registers.
          asm volatile("" : "+x"(sum));
          sums[t * kPlanes + plane] = sum;
        }
      }
    }
    UNROLL for (size_t i = 0; i < sums.size(); ++i) {
      const __m256i weight = _mm256_set1_epi16(i % kPlanes == 0 ? 1 : 16);
      totals[i / kPlanes] += bits_as<Ints>(_mm256_madd_epi16(bits_as<__m256i>(sums[i]), weight));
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
