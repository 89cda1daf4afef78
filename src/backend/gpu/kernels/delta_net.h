// Gated DeltaNet in three steps: convolution, recurrence, gated norm. Prefill, decode and commit
// run the same kernels, token by token, and so leave the same state.
//
// A state is float [value head][value][key], then the convolution's history [3][channel].
#pragma once

enum { kHeadQuads = kDeltaDim / 4, kHistory = kDeltaTaps - 1 };

// The convolution's input `index - kHistory` tokens after the first of this call.
FN device const float* convolution_input(constant DeltaNetArgs& a, device const float* projected,
                                         device const float* history, uint index) {
  return index < kHistory ? history + index * a.channels : projected + (index - kHistory) * a.width;
}

#define CONVOLVE_BUFFERS(X)                                                         \
  X(1, const float, projected)                                                      \
  X(2, const float, history) X(3, const float4, taps) X(4, const float, decay_rate) \
      X(5, const float, decay_bias) X(6, float4, convolved) X(7, float2, gates)

// Writes convolved[token][channel], with unit queries and keys, and (decay, strength) to
// gates[token][value head]. A simdgroup takes one head of q, k or v, of the token group_y.
struct Convolve {
  enum { threads = 32 * kHeadSimds };
  typedef DeltaNetArgs Args;
  typedef NothingShared Shared;

  // log(1 + small) is scaled by small / ((1 + small) - 1), which undoes the rounding of the sum.
  static FN float softplus(float v) {
    const float small = precise::exp(-fabs(v)), sum = 1.0f + small;
    return max(v, 0.0f) + (sum == 1.0f ? small : precise::log(sum) * small / (sum - 1.0f));
  }

  static FN void run(constant Args& a CONVOLVE_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint head = t.group_x * kHeadSimds + t.simd, token = t.group_y;
    const uint quad = head * kHeadQuads + t.lane, quads = a.channels / 4;
    if (quad >= quads) return;
    float4 v = 0.0f;
    UNROLL for (int tap = 0; tap < kDeltaTaps; ++tap) {
      v += taps[tap * quads + quad] *
           load_four(convolution_input(a, projected, history, token + tap) + 4 * quad);
    }
    v = silu(v);
    if (head < 2 * a.key_heads) {
      const float inverse_length = precise::rsqrt(simd_sum(dot(v, v)) + 1e-6f);
      v *= head < a.key_heads ? inverse_length * precise::rsqrt(float(kDeltaDim)) : inverse_length;
    } else if (t.lane == 0) {
      const uint value_head = head - 2 * a.key_heads;
      device const float* ab = projected + (token + 1) * a.width - 2 * a.value_heads + value_head;
      const float decay =
          precise::exp(decay_rate[value_head] * softplus(ab[0] + decay_bias[value_head]));
      gates[token * a.value_heads + value_head] = float2(decay, sigmoid(ab[a.value_heads]));
    }
    convolved[token * quads + quad] = v;
  }
};

#define RECUR_BUFFERS(X)                                                      \
  X(1, const float, projected)                                                \
  X(2, const float4, convolved) X(3, const float2, gates) X(4, float4, state) \
      X(5, float2, outputs)

// Steps the state over all tokens, in registers, and writes outputs[token][value head][value].
// Rows of a state matrix are independent: eight lanes share two of them. group_y is the value head.
struct Recur {
  enum { threads = kRecurrenceThreads, lanes = 8, quads = kHeadQuads / lanes };
  typedef DeltaNetArgs Args;
  typedef NothingShared Shared;

  struct Inputs {
    float4 query[quads], key[quads];
    float2 value, gate;
  };

  static FN Inputs load(constant Args& a, device const float4* convolved,
                        device const float2* gates, uint token, uint key_quad, uint head,
                        uint row) {
    convolved += token * (a.channels / 4);
    Inputs in;
    UNROLL for (int i = 0; i < quads; ++i) {
      in.query[i] = convolved[key_quad + i * lanes];
      in.key[i] = convolved[a.key_heads * kHeadQuads + key_quad + i * lanes];
    }
    in.value = ((device const float2*)convolved)[((2 * a.key_heads + head) * kDeltaDim + row) / 2];
    in.gate = gates[token * a.value_heads + head];
    return in;
  }

  static FN float row_dot(thread const float4 (&row)[quads], thread const float4 (&other)[quads]) {
    float4 products = row[0] * other[0];
    UNROLL for (int i = 1; i < quads; ++i) products = fma(row[i], other[i], products);
    float sum = (products.x + products.y) + (products.z + products.w);
    UNROLL for (ushort distance = 1; distance < lanes; distance *= 2) sum +=
        simd_shuffle_xor(sum, distance);
    return sum;
  }

  // The convolution has run, so its history can move on. Each thread owns at most one channel.
  static FN void advance_history(constant Args& a, device const float* projected,
                                 device float* history, uint channel) {
    if (channel >= a.channels) return;
    float latest[kHistory];
    UNROLL for (int i = 0; i < kHistory; ++i) latest[i] =
        convolution_input(a, projected, history, a.tokens + i)[channel];
    UNROLL for (int i = 0; i < kHistory; ++i) history[i * a.channels + channel] = latest[i];
  }

  static FN void run(constant Args& a RECUR_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    static_assert(kRecurrenceRows == 2 * threads / lanes, "eight lanes hold two rows");
    const uint head = t.group_y, row = t.group_x * kRecurrenceRows + t.index / lanes * 2;
    const uint key_head =
        a.tiled_heads != 0 ? head % a.key_heads : head / (a.value_heads / a.key_heads);
    const uint key_quad = key_head * kHeadQuads + t.index % lanes;
    device float4* stored = state + (head * kDeltaDim + row) * kHeadQuads + t.index % lanes;

    float4 matrix[2][quads];
    UNROLL for (int i = 0; i < 2 * quads; ++i) matrix[i / quads][i % quads] = stored[i * lanes];
    Inputs next = load(a, convolved, gates, 0, key_quad, head, row);
    if (a.advance != 0) {
      advance_history(a, projected, (device float*)(state + a.value_heads * kDeltaDim * kHeadQuads),
                      (head * (kDeltaDim / kRecurrenceRows) + t.group_x) * threads + t.index);
    }
    for (uint token = 0; token < a.tokens; ++token) {
      const Inputs in = next;
      next = load(a, convolved, gates, min(token + 1, a.tokens - 1), key_quad, head, row);
      const float decay = in.gate.x, strength = in.gate.y;
      float2 output;
      UNROLL for (int r = 0; r < 2; ++r) {
        const float correction = strength * fma(-decay, row_dot(matrix[r], in.key), in.value[r]);
        UNROLL for (int i = 0; i < quads; ++i) matrix[r][i] =
            fma(in.key[i], float4(correction), matrix[r][i] * decay);
        output[r] = row_dot(matrix[r], in.query);
      }
      if (t.index % lanes == 0)
        outputs[((token * a.value_heads + head) * kDeltaDim + row) / 2] = output;
    }
    if (a.advance == 0) return;
    UNROLL for (int i = 0; i < 2 * quads; ++i) stored[i * lanes] = matrix[i / quads][i % quads];
  }
};

#define GATE_HEADS_BUFFERS(X)  \
  X(1, const float, projected) \
  X(2, const float4, outputs) X(3, const float4, gain) X(4, uint4, mixed)

// mixed = N(output) * silu(z). A simdgroup takes one value head, of the token group_y.
struct GateHeads {
  enum { threads = 32 * kHeadSimds };
  typedef DeltaNetArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a GATE_HEADS_BUFFERS(PARAMETER), threadgroup Shared&,
                     Thread t) {
    const uint head = t.group_x * kHeadSimds + t.simd, token = t.group_y;
    if (head >= a.value_heads) return;
    const uint column = head * kDeltaDim + 4 * t.lane;
    const float4 v = outputs[(token * a.value_heads * kDeltaDim + column) / 4];
    const float4 gate =
        gain[t.lane] * silu(load_four(projected + token * a.width + a.channels + column));
    const float scale = precise::rsqrt(simd_sum(dot(v, v)) / float(kDeltaDim) + a.epsilon);
    store_operand_quad(mixed, a.out_steps, token, column, v * scale * gate);
  }
};
