// The matrix primitive of kernels/fragment.h on NVIDIA GPUs, through mma.sync.
#pragma once

FN uint fragment_line(uint lane) { return lane / 4; }
FN uint fragment_quarter(uint lane) { return lane % 4; }
FN uint fragment_column(uint quarter, uint j) { return j / 2 * 8 + 2 * quarter + j % 2; }
enum { kQuarterLaneBit = 2 };

// Two paired bfloat instructions: an exact subtraction, then one rounding. The factors are rounded
// to bfloat first.
struct Scaling {
  uint scale, offset, minus_centre;
};

FN Scaling make_scaling(float scale, float offset, float centre) {
  const uint minus_centre = as_type<uint>(-128.0f - centre);
  return {pack_pair(scale, scale), pack_pair(offset, offset), minus_centre | minus_centre >> 16};
}

FN uint fma_pair(uint a, uint b, uint c) {
  uint out;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
  return out;
}

FN uint scale_pair(uint codes, Scaling s) {
  constexpr uint kOnes = 0x3f803f80;
  return fma_pair(fma_pair(codes, kOnes, s.minus_centre), s.scale, s.offset);
}

typedef uint4 Right;

template <class Pointer>
FN Right load_right(Pointer block, uint lane, uint last) {
  __builtin_assume(lane < 32);
  return block[4 * min(fragment_line(lane), last) + fragment_quarter(lane)];
}

// Adds 16 rows times one block to the columns `at` and `at + 1` that a lane holds.
FN void multiply_block(Sums& sums, int at, Left left, Right right) {
  UNROLL for (int k = 0; k < 4; k += 2) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums.top[at]), "+f"(sums.top[at + 1]), "+f"(sums.bottom[at]),
          "+f"(sums.bottom[at + 1])
        : "r"(left.top[k]), "r"(left.bottom[k]), "r"(left.top[k + 1]), "r"(left.bottom[k + 1]),
          "r"(right[k]), "r"(right[k + 1]));
  }
}

FN void multiply(Sums& sums, Left left, Right first) { multiply_block(sums, 0, left, first); }

FN void multiply(Sums& sums, Left left, Right first, Right second) {
  multiply_block(sums, 0, left, first);
  multiply_block(sums, 2, left, second);
}
