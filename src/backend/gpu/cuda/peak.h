// MultiplyAtPeak for the primitive of warpgroup.h, with the same sums.
#pragma once

struct MultiplyAtHopperPeak {
  enum { threads = kPeakThreads, chunks = kWarpgroupTokens / 8 * kStepChunks };
  static_assert(threads == 32 * kWarpgroupSimds && kPeakSums * 8 * 32 == 64 * 16, "a round's sums");
  typedef PeakArgs Args;
  struct __align__(128) Shared {
    uint4 ones[chunks];
  };

  static FN void run(constant Args& a PEAK_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    Left left = {ones[0], ones[1]};
    for (uint i = t.index; i < chunks; i += threads) s.ones[i] = left.top;
    publish_to_copies_and_products();
    threadgroup_barrier(mem_flags::mem_threadgroup);
    Sums sums[kWarpgroupTokens / 16] = {};
    settle(left);
    ROLLED for (uint round = 0; round < a.rounds; ++round) {
      begin_products();
      multiply_words(sums, left, 0, s.ones);
      end_products();
      await_products<1>();
    }
    await_products<0>();
    float total = 0.0f;
    UNROLL for (Sums& some : sums) {
      take_sums(some);
      total += dot(some.top + some.bottom, float4(1.0f));
    }
    out[t.group_x * threads + t.index] = total;
#endif
  }
};
