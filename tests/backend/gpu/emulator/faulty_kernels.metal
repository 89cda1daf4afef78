// One kernel that is right, and the same with planted faults. Each thread should get the sum of the
// other simdgroup's inputs.
#include "backend/gpu/kernels/dialect.h"

enum Fault { kNone, kNoBarrier, kBarrierInBranch, kSumInBranch, kReadPastEnd, kMisalignedVector };

#define EXCHANGE_BUFFERS(X) \
  X(1, const float, in)     \
  X(2, float, out)

template <int FAULT>
struct Exchange {
  enum { threads = 64 };
  typedef uint Args;
  struct Shared {
    float sums[2];
  };

  static FN void run(constant Args& EXCHANGE_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    float v = in[FAULT == kReadPastEnd ? t.index + 1 : t.index];
    if (FAULT == kMisalignedVector) v = dot(*(device const float4*)(in + 1), float4(v));
    if (FAULT != kSumInBranch || t.lane < 16) v = simd_sum(v);
    if (t.lane == 0) s.sums[t.simd] = v;
    if (FAULT != kNoBarrier && (FAULT != kBarrierInBranch || t.simd == 0)) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    out[t.index] = s.sums[1 - t.simd];
  }
};

KERNEL(sound, EXCHANGE_BUFFERS, Exchange<kNone>)
KERNEL(no_barrier, EXCHANGE_BUFFERS, Exchange<kNoBarrier>)
KERNEL(barrier_in_branch, EXCHANGE_BUFFERS, Exchange<kBarrierInBranch>)
KERNEL(sum_in_branch, EXCHANGE_BUFFERS, Exchange<kSumInBranch>)
KERNEL(read_past_end, EXCHANGE_BUFFERS, Exchange<kReadPastEnd>)
KERNEL(misaligned_vector, EXCHANGE_BUFFERS, Exchange<kMisalignedVector>)
