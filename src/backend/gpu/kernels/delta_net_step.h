// The three steps of delta_net.h in one dispatch, with the same bytes, for a few tokens.
#pragma once

#define STEP_BUFFERS(X)           \
  STATE_BUFFERS(X)                \
  X(5, const float, projected)    \
  X(6, const float4, taps)        \
  X(7, const float, decay_rate)   \
  X(8, const float, decay_bias)   \
  X(9, const float4, norm_weight) \
  X(10, atomic_uint, readers)     \
  X(11, uint4, mixed)

// A threadgroup takes the value head group_y of the segment group_x.
//
// Several value heads read one key head's history, so only the last to have read it may move it on.
// They count themselves in readers[segment][key head], which the last sets back to zero. No
// threadgroup waits for another, or reads what another wrote.
struct StepDeltaNet {
  enum { threads = kStepThreads, simds = threads / 32, starts_early = 1, groups_per_core = 1 };
  enum { lanes = Recur::lanes, quads = Recur::quads };
  static_assert(kDeltaDim == 2 * threads / lanes && simds >= 2 * kStepTokens, "who takes what");
  typedef Segments<DeltaNetArgs> Args;
  struct Shared {
    TokenInputs<kDeltaDim> inputs[kStepTokens];
    float4 outputs[kStepTokens][kHeadQuads], gates[kStepTokens][kHeadQuads];
    uint is_last_reader;
  };

  // Of the heads of q, k and v that a value head reads.
  static FN uint head_at(constant DeltaNetArgs& a, uint value_head, uint part) {
    return part * a.key_heads + (part < 2 ? key_head_of(a, value_head) : value_head);
  }

  static FN void run(constant Args& all STEP_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    constant DeltaNetArgs& a = all.of[t.group_x];
    const uint head = t.group_y;
    device float* state = state_of(t.group_x STATE_BUFFERS(ARGUMENT));
    device float* history = state + a.value_heads * kDeltaDim * kDeltaDim;
    state += head * kDeltaDim * kDeltaDim;
    admit_next_dispatch();
    prefetch(state + 32 * t.index);
    await_earlier_dispatches();

    device float4* stored =
        (device float4*)state + t.index / lanes * 2 * kHeadQuads + t.index % lanes;
    float4 matrix[2][quads];
    UNROLL for (int i = 0; i < 2 * quads; ++i)
      matrix[i / quads][i % quads] = stored[i * lanes];

    // Each token has five tasks for a simdgroup: q, k, v, the recurrence's gates and the output's.
    projected += a.first_row * a.width;
    ROLLED for (uint task = t.simd; task < 5 * a.tokens; task += simds) {
      const uint token = task / 5, part = task % 5;
      threadgroup TokenInputs<kDeltaDim>& in = s.inputs[token];
      if (part < 3) {
        (part < 2 ? in.query_and_key + part * kHeadQuads : in.values)[t.lane] =
            as_type<uint4>(Convolve::head_quad(a, projected, history, taps, token,
                                               head_at(a, head, part), t.lane));
      } else if (part == 4) {
        s.gates[token][t.lane] =
            GateHeads::gate_quad(a, projected, norm_weight, token, head, t.lane);
      } else if (t.lane == 0) {
        in.gate = as_type<uint4>(
            Convolve::decay_and_strength(a, projected, decay_rate, decay_bias, token, head));
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    const bool counts = a.advance != 0 && t.index == threads - 1;
    readers += t.group_x * a.key_heads + key_head_of(a, head);
    const uint before = counts ? atomic_fetch_add_explicit(readers, 1u, memory_order_relaxed) : 0;
    ROLLED for (uint token = 0; token < a.tokens; ++token) {
      float2 outputs[1] = {Recur::step_token(matrix, s.inputs[token], t.index)};
      Recur::sum_lanes(outputs);
      if (t.index % lanes == 0)
        ((threadgroup float2*)s.outputs[token])[t.index / lanes] = outputs[0];
    }
    if (a.advance != 0) {
      UNROLL for (int i = 0; i < 2 * quads; ++i)
        stored[i * lanes] = matrix[i / quads][i % quads];
    }
    if (counts) {
      const uint group = a.value_heads / a.key_heads;
      s.is_last_reader = before + 1 == group ? 1 : 0;
      if (before + 1 == group) atomic_fetch_add_explicit(readers, 0u - group, memory_order_relaxed);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (t.simd < a.tokens && a.out_steps != 0) {
      GateHeads::store_gated(a, mixed, s.outputs[t.simd][t.lane], s.gates[t.simd][t.lane],
                             a.first_row + t.simd, head, t.lane);
    }
    const uint part = (threads - 1 - t.index) / kDeltaDim;
    if (a.advance != 0 && (part == 2 || (part < 2 && s.is_last_reader != 0))) {
      Recur::advance_history(a, projected, history,
                             head_at(a, head, part) * kDeltaDim + t.index % kDeltaDim);
    }
  }
};
