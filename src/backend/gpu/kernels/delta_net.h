// Gated DeltaNet in three steps: convolution, recurrence, gated norm. Prefill, decode and commit
// run the same arithmetic, token by token, and so leave the same state.
//
// A state is float [value head][value][key], then the convolution's history [3][channel].
#pragma once

enum { kHeadQuads = kDeltaDim / 4, kHistory = kDeltaTaps - 1 };

// The convolution's input `index - kHistory` tokens after the first of this call.
FN device const float* convolution_input(constant DeltaNetArgs& a, device const float* projected,
                                         device const float* history, uint index) {
  return index < kHistory ? history + index * a.channels : projected + (index - kHistory) * a.width;
}

FN uint key_head_of(constant DeltaNetArgs& a, uint value_head) {
  return a.tiled_heads != 0 ? value_head % a.key_heads : value_head / (a.value_heads / a.key_heads);
}

#define CONVOLVE_BUFFERS(X)     \
  STATE_BUFFERS(X)              \
  X(5, const float, projected)  \
  X(6, const float4, taps)      \
  X(7, const float, decay_rate) \
  X(8, const float, decay_bias) \
  X(9, float4, convolved)       \
  X(10, float4, gates)

// Writes convolved[token][channel], with unit queries and keys, and (decay, strength) to
// gates[token][value head]. A simdgroup takes one head of q, k or v, of the token group_y.
struct Convolve {
  enum { threads = 32 * kHeadSimds };
  typedef Segments<DeltaNetArgs> Args;
  typedef NothingShared Shared;

  // log(1 + small) is scaled by small / ((1 + small) - 1), which undoes the rounding of the sum.
  static FN float softplus(float v) {
    const float small = precise::exp(-fabs(v)), sum = 1.0f + small;
    return max(v, 0.0f) + (sum == 1.0f ? small : precise::log(sum) * small / (sum - 1.0f));
  }

  // A lane's four values of one head of q, k or v.
  static FN float4 head_quad(constant DeltaNetArgs& a, device const float* projected,
                             device const float* history, device const float4* taps, uint token,
                             uint head, uint lane) {
    const uint quad = head * kHeadQuads + lane, quads = a.channels / 4;
    float4 v = 0.0f;
    UNROLL for (int tap = 0; tap < kDeltaTaps; ++tap) {
      v += taps[tap * quads + quad] *
           load_four(convolution_input(a, projected, history, token + tap) + 4 * quad);
    }
    v = silu(v);
    if (head >= 2 * a.key_heads) return v;
    const float inverse_length = precise::rsqrt(simd_sum(dot(v, v)) + 1e-6f);
    return v * (head < a.key_heads ? inverse_length * precise::rsqrt(float(kDeltaDim))
                                   : inverse_length);
  }

  static FN float4 decay_and_strength(constant DeltaNetArgs& a, device const float* projected,
                                      device const float* decay_rate,
                                      device const float* decay_bias, uint token, uint value_head) {
    device const float* ab = projected + (token + 1) * a.width - 2 * a.value_heads + value_head;
    const float decay =
        precise::exp(decay_rate[value_head] * softplus(ab[0] + decay_bias[value_head]));
    return float4(decay, sigmoid(ab[a.value_heads]), 0.0f, 0.0f);
  }

  static FN void run(constant Args& all CONVOLVE_BUFFERS(PARAMETER), threadgroup Shared&,
                     Thread t) {
    const uint row = all.of[0].first_row + t.group_y, segment = segment_at(all, row);
    constant DeltaNetArgs& a = all.of[segment];
    device const float* history =
        state_of(segment STATE_BUFFERS(ARGUMENT)) + a.value_heads * kDeltaDim * kDeltaDim;
    projected += a.first_row * a.width;
    const uint head = t.group_x * kHeadSimds + t.simd, token = row - a.first_row;
    if (head * kDeltaDim >= a.channels) return;
    convolved[row * (a.channels / 4) + head * kHeadQuads + t.lane] =
        head_quad(a, projected, history, taps, token, head, t.lane);
    if (head < 2 * a.key_heads || t.lane != 0) return;
    const uint value_head = head - 2 * a.key_heads;
    gates[row * a.value_heads + value_head] =
        decay_and_strength(a, projected, decay_rate, decay_bias, token, value_head);
  }
};

#define RECUR_BUFFERS(X)       \
  STATE_BUFFERS(X)             \
  X(5, const float, projected) \
  X(6, const uint4, convolved) \
  X(7, const uint4, gates)     \
  X(8, float2, outputs)

// What ROWS rows of a state matrix take of one token.
template <int ROWS>
struct TokenInputs {
  uint4 query_and_key[2 * kHeadQuads], values[ROWS / 4], gate;
};

// Steps the state over all tokens, in registers, and writes outputs[token][value head][value].
// Rows of a state matrix are independent: eight lanes share two of them. group_y is the value head,
// and each segment has `groups` of group_x.
struct Recur {
  enum { threads = kRecurrenceThreads, lanes = 8, quads = kHeadQuads / lanes };
  enum { batch = kRoomyGpu ? 8 : 4, copies = kRoomyGpu ? 2 : 1 };
  enum { value_quads = kRecurrenceRows / 4, groups = kDeltaDim / kRecurrenceRows };
  typedef Segments<DeltaNetArgs> Args;
  typedef TokenInputs<kRecurrenceRows> Inputs;
  // A step takes less time than a load, so tokens are staged in batches: where copies are
  // asynchronous, a batch ahead. Elsewhere the core's other threadgroups hide the wait.
  struct Shared {
    Inputs staged[copies][batch];
  };

  static FN void stage_batch(threadgroup Inputs* to, constant DeltaNetArgs& a,
                             device const uint4* convolved, device const uint4* gates, uint first,
                             Thread t) {
    static_assert(threads == 2 * kHeadQuads && threads >= 8 * batch, "who stages what");
    const uint head = t.group_y, stride = a.channels / 4;
    const uint quad = (t.simd * a.key_heads + key_head_of(a, head)) * kHeadQuads + t.lane;
    UNROLL for (uint i = 0; i < batch; ++i) {
      if (first + i < a.tokens)
        stage(to[i].query_and_key + t.index, convolved + (first + i) * stride + quad);
    }
    const uint i = t.index / 8, part = t.index % 8;
    if (i >= batch || first + i >= a.tokens) return;
    const uint values = (2 * a.key_heads + head) * kHeadQuads + t.group_x * value_quads;
    if (part < value_quads)
      stage(to[i].values + part, convolved + (first + i) * stride + values + part);
    if (part == value_quads) stage(&to[i].gate, gates + (first + i) * a.value_heads + head);
  }

  // This lane's share of the dot product.
  static FN float row_dot(thread const float4 (&row)[quads], thread const float4 (&other)[quads]) {
    float4 products = row[0] * other[0];
    UNROLL for (int i = 1; i < quads; ++i)
      products = fma(row[i], other[i], products);
    return (products.x + products.y) + (products.z + products.w);
  }

  // Sums each value over a row's lanes. Taken together, their shuffles wait only once a level.
  template <int COUNT>
  static FN void sum_lanes(thread float2 (&values)[COUNT]) {
    UNROLL for (ushort distance = 1; distance < lanes; distance *= 2) {
      UNROLL for (int i = 0; i < COUNT; ++i) {
        values[i].x += simd_shuffle_xor(values[i].x, distance);
        values[i].y += simd_shuffle_xor(values[i].y, distance);
      }
    }
  }

  // The convolution has run, so its history can move on. Each thread owns at most one channel.
  static FN void advance_history(constant DeltaNetArgs& a, device const float* projected,
                                 device float* history, uint channel) {
    if (channel >= a.channels) return;
    float latest[kHistory];
    UNROLL for (int i = 0; i < kHistory; ++i)
      latest[i] = convolution_input(a, projected, history, a.tokens + i)[channel];
    UNROLL for (int i = 0; i < kHistory; ++i)
      history[i * a.channels + channel] = latest[i];
  }

  // Returns this lane's share of the outputs of its two rows.
  template <int ROWS>
  static FN float2 step_token(thread float4 (&matrix)[2][quads],
                              threadgroup const TokenInputs<ROWS>& in, uint index) {
    float4 query[quads], key[quads];
    UNROLL for (int i = 0; i < quads; ++i) {
      query[i] = as_type<float4>(in.query_and_key[i * lanes + index % lanes]);
      key[i] = as_type<float4>(in.query_and_key[kHeadQuads + i * lanes + index % lanes]);
    }
    const float2 value = as_type<float2>(((threadgroup const uint2*)in.values)[index / lanes]);
    const float decay = as_type<float>(in.gate.x), strength = as_type<float>(in.gate.y);
    float2 recalled[1] = {float2(row_dot(matrix[0], key), row_dot(matrix[1], key))};
    sum_lanes(recalled);
    UNROLL for (int r = 0; r < 2; ++r) {
      const float correction = strength * fma(-decay, recalled[0][r], value[r]);
      UNROLL for (int i = 0; i < quads; ++i) {
        matrix[r][i] = fma(key[i], float4(correction), matrix[r][i] * decay);
      }
    }
    return float2(row_dot(matrix[0], query), row_dot(matrix[1], query));
  }

  // No step needs an earlier one's outputs, so those of all COUNT tokens are summed at the end.
  template <int COUNT>
  static FN void step_tokens(thread float4 (&matrix)[2][quads], threadgroup const Inputs* in,
                             device float2* out, uint stride, uint index) {
    float2 outputs[COUNT];
    UNROLL for (int i = 0; i < COUNT; ++i)
      outputs[i] = step_token(matrix, in[i], index);
    sum_lanes(outputs);
    if (index % lanes != 0) return;
    UNROLL for (int i = 0; i < COUNT; ++i)
      out[i * stride] = outputs[i];
  }

  static FN void run(constant Args& all RECUR_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    static_assert(kRecurrenceRows == 2 * threads / lanes, "eight lanes hold two rows");
    const uint segment = t.group_x / groups;
    t.group_x %= groups;
    constant DeltaNetArgs& a = all.of[segment];
    device float4* state = (device float4*)state_of(segment STATE_BUFFERS(ARGUMENT));
    projected += a.first_row * a.width;
    convolved += a.first_row * (a.channels / 4);
    gates += a.first_row * a.value_heads;
    outputs += a.first_row * a.value_heads * (kDeltaDim / 2);

    const uint row = t.group_y * kDeltaDim + t.group_x * kRecurrenceRows + t.index / lanes * 2;
    const uint rows = a.value_heads * kDeltaDim;
    stage_batch(s.staged[0], a, convolved, gates, 0, t);
    device float4* stored = state + row * kHeadQuads + t.index % lanes;
    float4 matrix[2][quads];
    UNROLL for (int i = 0; i < 2 * quads; ++i)
      matrix[i / quads][i % quads] = stored[i * lanes];
    if (a.advance != 0) {
      advance_history(a, projected, (device float*)(state + rows * kHeadQuads),
                      row / kRecurrenceRows * threads + t.index);
    }

    for (uint first = 0; first < a.tokens; first += batch) {
      finish_staging();
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (copies == 2)
        stage_batch(s.staged[(first / batch + 1) % copies], a, convolved, gates, first + batch, t);
      threadgroup const Inputs* in = s.staged[first / batch % copies];
      device float2* out = outputs + (first * rows + row) / 2;
      if (kRoomyGpu && first + batch <= a.tokens) {
        step_tokens<batch>(matrix, in, out, rows / 2, t.index);
      } else {
        ROLLED for (uint i = 0; i < min(a.tokens - first, uint(batch)); ++i)
            step_tokens<1>(matrix, in + i, out + i * rows / 2, 0, t.index);
      }
      if (copies == 1) {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        stage_batch(s.staged[0], a, convolved, gates, first + batch, t);
      }
    }
    if (a.advance == 0) return;
    UNROLL for (int i = 0; i < 2 * quads; ++i)
      stored[i * lanes] = matrix[i / quads][i % quads];
  }
};

#define GATE_HEADS_BUFFERS(X)  \
  X(1, const float, projected) \
  X(2, const float4, outputs)  \
  X(3, const float4, weight)   \
  X(4, uint4, mixed)

// mixed = N(output) * silu(z), or sigmoid(z). A simdgroup takes one value head, of the token
// group_y.
struct GateHeads {
  enum { threads = 32 * kHeadSimds };
  typedef DeltaNetArgs Args;
  typedef NothingShared Shared;

  // Both of these take a lane's four values of one head, in a row of the pass.
  static FN float4 gate_quad(constant Args& a, device const float* projected,
                             device const float4* weight, uint row, uint head, uint lane) {
    const float4 z =
        load_four(projected + row * a.width + a.channels + head * kDeltaDim + 4 * lane);
    float4 gate = sigmoids(z);
    if (a.sigmoid_gate == 0) gate = z * gate;
    return weight[lane] * gate;
  }

  static FN void store_gated(constant Args& a, device uint4* mixed, float4 v, float4 gate, uint row,
                             uint head, uint lane) {
    const float scale = precise::rsqrt(simd_sum(dot(v, v)) / float(kDeltaDim) + a.epsilon);
    store_activation_quad(mixed, a.out_steps, row, head * kDeltaDim + 4 * lane, v * scale * gate);
  }

  static FN void run(constant Args& a GATE_HEADS_BUFFERS(PARAMETER), threadgroup Shared&,
                     Thread t) {
    const uint head = t.group_x * kHeadSimds + t.simd, row = t.group_y;
    if (head >= a.value_heads) return;
    store_gated(a, mixed, outputs[(row * a.value_heads + head) * kHeadQuads + t.lane],
                gate_quad(a, projected, weight, row, head, t.lane), row, head, t.lane);
  }
};
