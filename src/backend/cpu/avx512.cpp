// The kernels for x86-64 with AVX-512 F, BW, DQ and VL. They give the same bits as AVX2's.
#ifdef __x86_64__

#include "backend/cpu/kernels.h"
#include "backend/cpu/x86_intrinsics.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
#endif

#define TOKSPUR_ISA avx512
#include "backend/cpu/kernels/avx512_vectors.h"

namespace tokspur::cpu::avx512 {

using Shorts = uint16_t __attribute__((vector_size(64)));

TOKSPUR_INLINE Shorts pair_products(Words codes, Words activations) {
  return bits_as<Shorts>(
      _mm512_maddubs_epi16(bits_as<__m512i>(codes), bits_as<__m512i>(activations)));
}

TOKSPUR_INLINE Ints pair_sums(Shorts shorts, int16_t factor) {
  return bits_as<Ints>(_mm512_madd_epi16(bits_as<__m512i>(shorts), _mm512_set1_epi16(factor)));
}

}  // namespace tokspur::cpu::avx512

#include "backend/cpu/kernels/paired_dot.h"
#include "backend/cpu/kernels/table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

constinit const tokspur::cpu::Kernels tokspur::cpu::kAvx512Kernels = avx512::kTable;

#endif
