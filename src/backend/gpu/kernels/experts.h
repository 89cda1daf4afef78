// The routing around a mixture of experts' matmuls. A token has a slot for each expert that it
// uses and then, if there is one, for the shared expert. Each slot has a place: its row of results.
#pragma once

#define ROUTING_BUFFERS(X)  \
  X(1, const float, logits) \
  X(2, uint, choices)       \
  X(3, float, shares)       \
  X(4, uint, places)        \
  X(5, Block, blocks)       \
  X(6, const float, scales)

// Fills choices, shares and places, each [token][slot], and where `ungrouped` gives every slot a
// block of its own. A simdgroup takes one token.
struct TopKExperts {
  enum { threads = 32 * kChoiceSimds, each = kMaxExperts / 32 };
  typedef RoutingArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a ROUTING_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint token = t.group_x * kChoiceSimds + t.simd;
    if (token >= a.tokens) return;
    logits += token * a.router_rows;
    const float lowest = -3e38f;
    float left[each];
    UNROLL for (uint i = 0; i < each; ++i)
      left[i] = 32 * i + t.lane < a.experts ? logits[32 * i + t.lane] : lowest;

    // Lane s keeps slot s. Logits that are not numbers still give experts that exist.
    uint expert = a.experts;
    const bool gated = a.router_rows > a.experts;
    float logit = t.lane >= a.used && gated ? logits[a.experts] : lowest;
    for (uint slot = 0; slot < a.used; ++slot) {
      float best = lowest;
      uint at = 0;
      UNROLL for (uint i = 0; i < each; ++i) {
        at = left[i] > best ? 32 * i + t.lane : at;
        best = max(best, left[i]);
      }
      const float highest = simd_max(best);
      const uint first = uint(-simd_max(best == highest ? -float(at) : -float(kMaxExperts)));
      UNROLL for (uint i = 0; i < each; ++i)
        left[i] = 32 * i + t.lane == first ? lowest : left[i];
      if (t.lane == slot) {
        expert = min(first, a.experts - 1);
        logit = highest;
      }
    }
    const bool routed = t.lane < a.used;
    const float peak = simd_max(routed ? logit : lowest);
    // Either score is taken relative to the best, so that their sum is never zero.
    float weight = precise::exp(logit - peak);
    if (a.sigmoid_scores != 0) {
      weight = precise::exp(min(logit, 0.0f) - min(peak, 0.0f)) * sigmoid(fabs(logit));
    }
    weight = routed ? weight : 0.0f;
    const float total = simd_sum(weight);
    if (t.lane >= a.slots) return;

    const uint at = token * a.slots + t.lane;
    const uint place = (routed ? t.lane * a.tokens : a.shared_place) + token;
    choices[at] = expert;
    const float scale = routed && a.has_scales != 0 ? scales[expert] : 1.0f;
    shares[at] = routed ? weight / total * scale : (gated ? sigmoid(logit) : 1.0f);
    places[at] = place;
    if (a.ungrouped != 0) blocks[t.lane * a.tokens + token] = Block{expert, 1, token, place};
  }
};

// Gives the slots that chose the expert group_x neighbouring places, and cuts them into blocks.
// With `before` slots in earlier experts, it has the blocks from before / block_tokens + expert
// on, and the places likewise in eights. That leaves gaps, but no expert waits for another.
struct GroupByExpert {
  enum { threads = kGroupingThreads };
  typedef RoutingArgs Args;
  struct Shared {
    uint2 counts[threads];  // of the slots that a thread looked at: earlier experts', and ours
  };

  static FN void run(constant Args& a ROUTING_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const uint expert = t.group_x, all = a.tokens * a.slots;
    uint before = 0, ours = 0;
    for (uint at = t.index; at < all; at += threads) {
      before += choices[at] < expert ? 1 : 0;
      ours += choices[at] == expert ? 1 : 0;
    }
    s.counts[t.index] = uint2(before, ours);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    uint rank = 0;
    before = ours = 0;
    for (uint i = 0; i < min(all, uint(threads)); ++i) {
      const uint2 counts = s.counts[i];
      before += counts.x;
      ours += counts.y;
      rank += i < t.index ? counts.y : 0;
    }

    const uint first_place = 8 * (before / 8 + expert);
    for (uint at = t.index; at < all; at += threads) {
      if (choices[at] == expert) places[at] = first_place + rank++;
    }
    const uint first_block = before / a.block_tokens + expert;
    const uint count = (before + ours) / a.block_tokens + expert + 1 - first_block;
    for (uint i = t.index; i < count; i += threads) {
      const uint done = min(i * a.block_tokens, ours), place = first_place + done;
      blocks[first_block + i] = Block{expert, min(ours - done, a.block_tokens), place, place};
    }
  }
};

#define GATHER_BUFFERS(X)        \
  X(1, const uint, places)       \
  X(2, const uint4, activations) \
  X(3, uint4, gathered)          \
  X(4, const float4, squares)    \
  X(5, float4, gathered_squares)

// Copies the token group_x of the activations, with the squares of a deferred norm, to the place of
// each expert that it uses.
struct GatherTokens {
  enum { threads = kGroupingThreads };
  typedef RoutingArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a GATHER_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint steps = (a.columns + kTileColumns - 1) / kTileColumns;
    for (uint column = 8 * t.index; column < a.columns; column += 8 * threads) {
      const uint4 chunk = activations[activation_chunk(steps, t.group_x, column)];
      for (uint slot = 0; slot < a.used; ++slot)
        gathered[activation_chunk(steps, places[t.group_x * a.slots + slot], column)] = chunk;
    }
    for (uint quad = t.index; quad < a.square_quads; quad += threads) {
      const float4 four = squares[t.group_x * a.square_quads + quad];
      for (uint slot = 0; slot < a.used; ++slot)
        gathered_squares[places[t.group_x * a.slots + slot] * a.square_quads + quad] = four;
    }
  }
};

#define MIX_BUFFERS(X)           \
  X(1, const uint, places)       \
  X(2, const float, shares)      \
  X(3, const float4, results)    \
  X(4, float4, x)                \
  X(5, const float, norm_weight) \
  X(6, uint4, activations)       \
  X(7, float, squares)

// x += the sum of share * result over the slots of the token group_y, in the order of the slots.
struct MixExperts {
  enum { threads = kMixThreads, batch = 12 };
  typedef RoutingArgs Args;
  typedef NothingShared Shared;

  // A batch of loads is in flight at once, as in Normalize.
  static FN void run(constant Args& a MIX_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint quads = a.columns / 4, own = t.group_x * threads + t.index;
    const uint quad = min(own, quads - 1);
    x += t.group_y * quads + quad;
    float4 residual = 0.0f;
    if (own < quads) residual = *x;
    float4 sum = 0.0f;
    for (uint first = 0; first < a.slots; first += batch) {
      float4 result[batch];
      float share[batch];
      UNROLL for (uint i = 0; i < batch; ++i) {
        const uint at = t.group_y * a.slots + min(first + i, a.slots - 1);
        result[i] = results[places[at] * quads + quad];
        share[i] = shares[at];
      }
      UNROLL for (uint i = 0; i < batch; ++i) {
        if (first + i < a.slots) sum = fma(result[i], float4(share[i]), sum);
      }
    }
    sum = residual + sum;
    if (own < quads) *x = sum;
    if (a.for_norm == 0) return;
    const uint steps = (a.columns + kTileColumns - 1) / kTileColumns;
    float square = 0.0f;
    if (own < quads)
      square = leave_for_norm(activations, steps, norm_weight, t.group_y, 4 * quad, sum);
    square += simd_shuffle_xor(square, 1);
    if (own < quads && quad % 2 == 0) squares[(t.group_y * quads + quad) / 2] = square;
  }
};
