// What only drafts need: the best tokens of a row of logits, and a block draft's convolution.
#pragma once

#define TOP_K_BUFFERS(X)     \
  X(1, const float, scores)  \
  X(2, const uint, tokens)   \
  X(3, float, chosen_scores) \
  X(4, uint, chosen_tokens)

// Lists the best of one stretch (group_x) of the row group_y. The lists make a shorter row, which
// comes here again until it is one list.
struct TopK {
  enum { threads = 32, each = kTopKStretch / 32 };
  typedef TopKArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a TOP_K_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const float highest = 3e38f, absent = -3.3e38f;
    const uint first = t.group_x * kTopKStretch, row = t.group_y * a.width;
    float v[each];
    UNROLL for (int i = 0; i < each; ++i) {
      const uint at = first + 32 * i + t.lane;
      const float score = scores[row + min(at, a.width - 1)];
      v[i] = at >= a.width ? absent : (score < highest ? max(score, -highest) : highest);
    }
    for (uint rank = 0; rank < a.count; ++rank) {
      float best = v[0];
      uint place = t.lane;
      UNROLL for (int i = 1; i < each; ++i) {
        place = v[i] > best ? 32 * i + t.lane : place;
        best = max(best, v[i]);
      }
      const float top = simd_max(best);
      place = uint(-simd_max(best == top ? -float(place) : absent));
      UNROLL for (int i = 0; i < each; ++i)
        v[i] = 32 * i + t.lane == place ? absent : v[i];
      if (t.lane == 0) {
        const uint at = min(first + place, a.width - 1);
        const uint to = (t.group_y * a.stretches + t.group_x) * a.count + rank;
        chosen_scores[to] = top;
        chosen_tokens[to] = a.listed != 0 ? tokens[row + at] : at;
      }
    }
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
