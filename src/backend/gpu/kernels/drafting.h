// What only drafts need: the best tokens of a row of logits, and a block draft's convolution.
#pragma once

#define TOP_K_BUFFERS(X)     \
  X(1, const float, scores)  \
  X(2, const uint, tokens)   \
  X(3, float, chosen_scores) \
  X(4, uint, chosen_tokens)

// Lists the best of one stretch (group_x) of the row group_y. The lists make a shorter row, which
// comes here again until it is one list.
//
// Lane r knows the best that is left of the stretch's r-th run of 32 scores. So a rank takes one
// look at those, and one at the run that has won.
struct TopK {
  enum { threads = 32, runs = kTopKStretch / 32 };
  static_assert(runs == 32, "a lane for each run, and a bit");
  typedef TopKArgs Args;
  typedef NothingShared Shared;

  static FN float absent() { return -3.3e38f; }

  static FN float score_at(constant Args& a, device const float* scores, uint at) {
    const float highest = 3e38f, score = scores[min(at, a.width - 1)];
    // Behind a branch, each load would wait for the one before.
    return min(score < highest ? max(score, -highest) : highest, at < a.width ? highest : absent());
  }

  static FN uint first_lane_with(bool holds, uint lane) {
    return uint(-simd_max(holds ? -float(lane) : -31.0f));
  }

  static FN void run(constant Args& a TOP_K_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint first = t.group_x * kTopKStretch, row = t.group_y * a.width;
    scores += row;
    float v[runs], best = absent();
    UNROLL for (int i = 0; i < runs; ++i)
      v[i] = score_at(a, scores, first + 32 * i + t.lane);
    UNROLL for (uint i = 0; i < runs; ++i) {
      const float top = simd_max(v[i]);
      best = t.lane == i ? top : best;
    }
    uint taken = 0;  // the runs in which this lane's score has been listed
    ROLLED for (uint rank = 0; rank < a.count; ++rank) {
      const float top = simd_max(best);
      const uint winner = first_lane_with(best == top, t.lane), at = first + 32 * winner + t.lane;
      const float own = (taken >> winner & 1u) != 0 ? absent() : score_at(a, scores, at);
      const bool is_listed = t.lane == first_lane_with(own == top, t.lane);
      const float rest = simd_max(is_listed ? absent() : own);
      best = t.lane == winner ? rest : best;
      if (!is_listed) continue;
      taken |= 1u << winner;
      const uint to = (t.group_y * a.stretches + t.group_x) * a.count + rank;
      chosen_scores[to] = own;
      chosen_tokens[to] = min(at, a.width - 1);
    }
    if (a.listed == 0) return;
    // Looked up only now, so that no rank waits for its token.
    simdgroup_barrier(mem_flags::mem_device);
    chosen_tokens += (t.group_y * a.stretches + t.group_x) * a.count;
    for (uint rank = t.lane; rank < a.count; rank += 32)
      chosen_tokens[rank] = tokens[row + chosen_tokens[rank]];
  }
};

#define TAPS_BUFFERS(X)      \
  X(1, const float4, base)   \
  X(2, const float, factors) \
  X(3, const float4, in)     \
  X(4, float4, entered)      \
  X(5, float4, out)

// A thread takes four channels of the row group_y.
struct MixTaps {
  enum { threads = kTapThreads };
  typedef TapArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a TAPS_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint quads = a.width / 4, groups = a.width / kTapChannels;
    const uint quad = t.group_x * threads + t.index, row = t.group_y;
    if (quad >= quads) return;
    float4 sum = 0.0f;
    for (uint tap = 0; tap <= min(row, 1u); ++tap) {
      const uint kernel_row = 2 * a.leaving + tap, at = (row - tap) * quads + quad;
      const float factor = factors[(4 * row + kernel_row) * groups + 4 * quad / kTapChannels];
      float4 y = in[at];
      if (a.leaving != 0) y -= entered[at];
      sum += (base[kernel_row * quads + quad] + float4(factor)) * y;
    }
    if (a.leaving != 0) {
      sum += out[row * quads + quad];
    } else {
      entered[row * quads + quad] = sum;
    }
    out[row * quads + quad] = sum;
  }
};
