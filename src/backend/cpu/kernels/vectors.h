// The vector types, and what the compiler can do with them on any processor.
// The including file has defined TOKSPUR_ISA, and kLanes in that namespace.
#pragma once

#include "backend/cpu/kernels.h"

namespace tokspur::cpu::TOKSPUR_ISA {

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

inline constexpr size_t kCellVectors = kCellColumns / kLanes;

template <class Vector = Floats>
TOKSPUR_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

// Unlike memcpy, this tells the compiler that only floats change.
TOKSPUR_INLINE void store(float* to, Floats vector) {
  struct [[gnu::packed]] Unaligned {
    Floats vector;
  };
  reinterpret_cast<Unaligned*>(to)->vector = vector;
}

// Asks early for a line that only memory holds. With AVX-512 it stops in the second-level cache:
// on a busy Zen 4, decode steps were up to 20% shorter than with the first.
TOKSPUR_INLINE void prefetch_stream(const void* line) {
  __builtin_prefetch(line, 0, kLanes == 16 ? 2 : 3);
}

// The same bits as another type.
template <class To, class From>
TOKSPUR_INLINE To bits_as(From vector) {
  return __builtin_bit_cast(To, vector);
}

TOKSPUR_INLINE Floats splat(float value) { return value - Floats{}; }

TOKSPUR_INLINE Floats to_floats(Ints vector) { return __builtin_convertvector(vector, Floats); }

// These two return `b` where either is NaN.
template <class Vector>
TOKSPUR_INLINE Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}
template <class Vector>
TOKSPUR_INLINE Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

template <class Vector>
inline constexpr size_t kLanesOf = sizeof(Vector) / 4;

template <size_t kDistance, class Vector, size_t... kLane>
TOKSPUR_INLINE Vector swap_lanes(Vector vector, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(vector, vector, (kLane ^ kDistance)...);
}

// Lane i takes the value of lane i ^ kDistance.
template <size_t kDistance, class Vector>
TOKSPUR_INLINE Vector swap_lanes(Vector vector) {
  return swap_lanes<kDistance>(vector, std::make_index_sequence<kLanesOf<Vector>>());
}

template <class Vector, size_t kDistance = kLanesOf<Vector> / 2>
TOKSPUR_INLINE auto lane_sum(Vector vector) -> std::decay_t<decltype(vector[0])> {
  vector += swap_lanes<kDistance>(vector);
  if constexpr (kDistance > 1) return lane_sum<Vector, kDistance / 2>(vector);
  return vector[0];
}

template <class Vector, size_t kDistance = kLanesOf<Vector> / 2>
TOKSPUR_INLINE auto lane_max(Vector vector) -> std::decay_t<decltype(vector[0])> {
  vector = larger(vector, swap_lanes<kDistance>(vector));
  if constexpr (kDistance > 1) return lane_max<Vector, kDistance / 2>(vector);
  return vector[0];
}

// Floats are summed across lanes in at most 8 partial sums, so that wider vectors round as 8 do.
inline constexpr size_t kSumLanes = std::min<size_t>(kLanes, 8);
using PartialSums = float __attribute__((vector_size(4 * kSumLanes)));

TOKSPUR_INLINE void accumulate(PartialSums& sums, Floats vector) {
  UNROLL for (size_t lane = 0; lane < kLanes; lane += kSumLanes) {
    sums += load<PartialSums>(reinterpret_cast<const float*>(&vector) + lane);
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
