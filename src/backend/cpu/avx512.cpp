// The kernels for x86-64 with AVX-512 F, BW, DQ and VL. They give the same bits as AVX2's.
#ifdef __x86_64__

// GCC 12 takes the lanes that its own intrinsics leave undefined for a mistake of ours.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backend/cpu/kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
#endif

#define TOKSPUR_ISA avx512
namespace tokspur::cpu::avx512 {
constexpr uint32_t kLanes = 16;
}  // namespace tokspur::cpu::avx512

#include "backend/cpu/kernels/vectors.h"

namespace tokspur::cpu::avx512 {

TOKSPUR_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

TOKSPUR_INLINE Floats load_f16(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

TOKSPUR_INLINE Floats load_bf16(const void* from) {
  return bits_as<Floats>(bits_as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
}

TOKSPUR_INLINE Floats load_int8(const void* from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}

TOKSPUR_INLINE Floats load_uint8(const void* from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(load<__m128i>(from)));
}

TOKSPUR_INLINE void store_f16(uint16_t* to, Floats vector) {
  const __m256i halves = _mm512_maskz_cvtps_ph(0xffff, vector, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(to, &halves, sizeof halves);
}

using Shorts = uint16_t __attribute__((vector_size(64)));

TOKSPUR_INLINE Shorts pair_products(Words codes, Words activations) {
  return bits_as<Shorts>(
      _mm512_maddubs_epi16(bits_as<__m512i>(codes), bits_as<__m512i>(activations)));
}

TOKSPUR_INLINE Ints pair_sums(Shorts shorts, int16_t factor) {
  return bits_as<Ints>(_mm512_madd_epi16(bits_as<__m512i>(shorts), _mm512_set1_epi16(factor)));
}

TOKSPUR_INLINE Words shuffle_bytes(Words table, Words indexes) {
  return bits_as<Words>(_mm512_shuffle_epi8(bits_as<__m512i>(table), bits_as<__m512i>(indexes)));
}

TOKSPUR_INLINE Words narrowed(const std::array<Ints, kCellVectors>& codes) {
  const __m128i low = _mm512_cvtsepi32_epi8(bits_as<__m512i>(codes[0]));
  const __m128i high = _mm512_cvtsepi32_epi8(bits_as<__m512i>(codes[1]));
  return bits_as<Words>(_mm512_inserti32x4(_mm512_zextsi128_si512(low), high, 1));
}

}  // namespace tokspur::cpu::avx512

#include "backend/cpu/kernels/paired_dot.h"
#include "backend/cpu/kernels/table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

constinit const tokspur::cpu::Kernels tokspur::cpu::kAvx512Kernels = avx512::kTable;

#endif
