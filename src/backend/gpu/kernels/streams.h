// Residual streams, as Operators::mix_streams() and its neighbours describe them.
//
// EnterStreams leaves n for the matmul with `down`. In decode, MixStreams then does all the rest if
// it can. Otherwise that takes ActivateStreams, the matmul with `up`, and FinishStreams.
#pragma once

// `statistics` has, for each stream of each token, the factor of its norm and then its share of
// each of the products with `inject`.
#define STREAM_BUFFERS(X)         \
  X(1, float4, all)               \
  X(2, float4, output)            \
  X(3, float, output_weights)     \
  X(4, const float4, norm_weight) \
  X(5, float, statistics)         \
  X(6, const float4, operand)     \
  X(7, float4, out)               \
  X(8, uint4, activations)

// Over a threadgroup of kStreamThreads. Each call needs `parts` of its own.
FN float4 threadgroup_sum(float4 v, threadgroup float4 (&parts)[kStreamThreads / 32], Thread t) {
  UNROLL for (int i = 0; i < 4; ++i)
    v[i] = simd_sum(v[i]);
  if (t.lane == 0) parts[t.simd] = v;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  v = 0.0f;
  UNROLL for (int i = 0; i < kStreamThreads / 32; ++i)
    v += parts[i];
  return v;
}

FN float pending_weight(constant StreamArgs& a, device const float* output_weights, uint token,
                        uint stream) {
  return a.weighted != 0 ? output_weights[token * a.streams + stream] : 1.0f;
}

// A thread takes four values of the token group_y.
struct InjectStreams {
  enum { threads = kStreamThreads };
  typedef StreamArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a STREAM_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint quads = a.hidden / 4, at = t.group_x * threads + t.index, token = t.group_y;
    if (at >= a.streams * quads) return;
    all += token * a.streams * quads + at;
    *all = float4(*all) + float4(output[token * quads + at % quads]) *
                              pending_weight(a, output_weights, token, at / quads);
  }
};

// Adds the pending output to the stream group_x of the token group_y, and normalises it. Its
// operand is `inject`.
struct EnterStreams {
  enum { threads = kStreamThreads, batch = kRoomyGpu ? 3 : 1 };
  typedef StreamArgs Args;
  struct Shared {
    float4 parts[kStreamStatistics / 4][threads / 32];
  };

  static FN void run(constant Args& a STREAM_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const uint quads = a.hidden / 4, stream = t.group_x, token = t.group_y;
    const uint row = token * a.streams + stream;
    all += row * quads;
    norm_weight += stream * quads;
    const float weight = a.pending != 0 ? pending_weight(a, output_weights, token, stream) : 0.0f;
    // The squares, and then the products. The first five serve four streams, and load together.
    float sums[kStreamStatistics] = {};
    for (uint first = t.index; first < quads; first += batch * threads) {
      float4 v[batch], n[batch];
      uint at[batch];
      UNROLL for (int i = 0; i < batch; ++i) {
        at[i] = first + i * threads < quads ? first + i * threads : first;
        v[i] = all[at[i]];
        if (a.pending != 0) v[i] += float4(output[token * quads + at[i]]) * weight;
        if (first + i * threads >= quads) v[i] = 0.0f;
        n[i] = v[i] * norm_weight[at[i]];
        sums[0] += dot(v[i], v[i]);
      }
      UNROLL for (uint four = 0; four < kMostStreams; four += 4) {
        if (four >= a.injected) continue;
        UNROLL for (uint j = four; j < four + 4; ++j) {
          const uint from = (min(j, a.injected - 1) * a.streams + stream) * quads;
          UNROLL for (int i = 0; i < batch; ++i)
            sums[1 + j] += dot(n[i], float4(operand[from + at[i]]));
        }
      }
      UNROLL for (int i = 0; i < batch; ++i) {
        if (a.pending != 0 && first + i * threads < quads) all[at[i]] = v[i];
      }
    }

    UNROLL for (uint i = 0; i < kStreamStatistics; i += 4) {
      if (i > a.injected) continue;
      const float4 total = threadgroup_sum(float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]),
                                           s.parts[i / 4], t);
      UNROLL for (int j = 0; j < 4; ++j)
        sums[i + j] = total[j];
    }
    const float scale = precise::rsqrt(sums[0] / float(a.hidden) + a.epsilon);
    if (t.index == 0 && a.out_stride == 0) {
      UNROLL for (uint i = 0; i <= kMostStreams; ++i)
        statistics[row * kStreamStatistics + i] = i == 0 ? scale : scale * sums[i];
    }

    for (uint first = t.index; first < quads; first += batch * threads) {
      float4 n[batch];
      UNROLL for (int i = 0; i < batch; ++i) {
        const uint at = first + i * threads < quads ? first + i * threads : first;
        n[i] = float4(all[at]) * scale * norm_weight[at];
      }
      UNROLL for (int i = 0; i < batch; ++i) {
        const uint at = first + i * threads;
        if (at >= quads) continue;
        if (a.out_stride != 0) {
          out[row * quads + at] = n[i];
        } else {
          store_activation_quad(activations, a.steps, token, 4 * (stream * quads + at), n[i]);
        }
      }
    }
  }
};

// Of the operand, which is down * n.
FN float4 activated_quad(constant StreamArgs& a, device const float4* operand, uint token,
                         uint column) {
  return silu(float4(operand[(token * a.rank + column) / 4]) / float(a.streams));
}

// A thread takes four values of the token group_y.
struct ActivateStreams {
  enum { threads = kStreamThreads };
  typedef StreamArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a STREAM_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint column = 4 * (t.group_x * threads + t.index);
    if (column >= a.rank) return;
    store_activation_quad(activations, a.steps, t.group_y, column,
                          activated_quad(a, operand, t.group_y, column));
  }
};

// Mixes four columns of a token, from `quad` on. The gates of each stream are `stride` apart.
template <class Pointer>
FN void finish_quad(constant StreamArgs& a STREAM_BUFFERS(PARAMETER), uint token, uint quad,
                    Pointer gates, uint stride) {
  const uint quads = a.hidden / 4;
  statistics += token * a.streams * kStreamStatistics;
  float4 sum = 0.0f;
  float logit = 0.0f;
  for (uint first = 0; first < a.streams; first += 4) {
    UNROLL for (uint i = 0; i < 4; ++i) {
      const uint stream = min(first + i, a.streams - 1), at = stream * quads + quad;
      const float4 n = float4(all[token * a.streams * quads + at]) *
                       statistics[stream * kStreamStatistics] * norm_weight[at];
      const float4 term = sigmoids(float4(gates[stream * stride])) * n;
      const float share = statistics[stream * kStreamStatistics + 1 + quad % kMostStreams];
      if (first + i >= a.streams) continue;
      sum += term;
      logit += share;
    }
  }
  sum /= float(a.streams);
  out[token * quads + quad] = sum;
  store_activation_quad(activations, a.steps, token, 4 * quad, sum);
  if (a.injected != 0) output[token * quads + quad] = 0.0f;
  if (quad < a.injected)
    output_weights[token * a.streams + quad] = 2.0f * sigmoid(logit / float(a.streams));
}

// A thread takes four columns of the token group_y. The operand is the product with `up`.
struct FinishStreams {
  enum { threads = kStreamThreads };
  typedef StreamArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a STREAM_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint quads = a.hidden / 4, quad = t.group_x * threads + t.index;
    if (quad >= quads) return;
    finish_quad(a STREAM_BUFFERS(ARGUMENT), t.group_y, quad,
                operand + (t.group_y * a.streams * quads + quad), quads);
  }
};

#define MIX_STREAMS_BUFFERS(X) STREAM_BUFFERS(X) X(9, const uint4, weights)

// A threadgroup takes one tile of columns (group_x) of eight tokens (group_y), and each simdgroup
// multiplies that tile of one stream's part of `up`. The operand is down * n.
template <class Format>
struct MixStreams {
  enum { threads = 32 * kFusedStreams, ahead = kRoomyGpu ? kFusedSteps : 1, starts_early = 1 };
  typedef MixStreamsArgs Args;
  struct Shared {
    uint4 low[kFusedSteps * kStepChunks];  // as activations
    float4 gates[kFusedStreams][8][kTileRows / 4];
  };

  static FN void add_step(thread Sums& sums, constant WeightArgs& w,
                          thread const LaneTile<Format>& tile, threadgroup const uint4* step,
                          uint tokens, uint lane) {
    UNROLL for (int slice = 0; slice < kSlices; ++slice)
      multiply(sums, tile.slice(w, slice),
               load_right(step + slice * kBlockChunks, lane, tokens - 1));
  }

  static FN void run(constant Args& both MIX_STREAMS_BUFFERS(PARAMETER), threadgroup Shared& s,
                     Thread t) {
    admit_next_dispatch();
    constant StreamArgs& a = both.streams;
    constant WeightArgs& w = both.up.weights;
    const uint first_token = 8 * t.group_y, tokens = min(both.up.tokens - first_token, 8u);
    TileRows<Format, 1> rows;
    rows.start(both.up, weights, t.simd * (a.hidden / kTileRows) + t.group_x, t.lane);
    LaneTile<Format> tiles[ahead][1];
    UNROLL for (uint step = 0; step < ahead; ++step) {
      if (step < w.steps) rows.load(tiles[step], w, step);
    }
    await_earlier_dispatches();

    const uint chunks = w.steps * (kTileColumns / 8);
    for (uint i = t.index; i < tokens * chunks; i += threads) {
      const uint token = i / chunks, column = i % chunks * 8;
      uint4 chunk = 0u;
      if (column < a.rank) {
        chunk = pack_eight(activated_quad(a, operand, first_token + token, column),
                           activated_quad(a, operand, first_token + token, column + 4));
      }
      s.low[activation_chunk(w.steps, token, column)] = chunk;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    Sums sums = zero_sums();
    UNROLL_IF_ROOMY for (uint step = 0; step < kFusedSteps; ++step) {
      if (step >= w.steps) break;
      if (step >= ahead) rows.load(tiles[0], w, step);
      add_step(sums, w, tiles[step % ahead][0], s.low + step * kStepChunks, tokens, t.lane);
    }
    park_sums(s.gates[t.simd][0], sums, 8, t.lane);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    const uint token = t.index / 4, quad = t.index % 4;
    if (token >= tokens) return;
    finish_quad(a STREAM_BUFFERS(ARGUMENT), first_token + token, 4 * t.group_x + quad,
                (threadgroup const float4*)s.gates + t.index, 8 * kTileRows / 4);
  }
};

// A thread takes four columns of the token group_y.
struct AverageStreams {
  enum { threads = kStreamThreads };
  typedef StreamArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a STREAM_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const uint quads = a.hidden / 4, quad = t.group_x * threads + t.index;
    if (quad >= quads) return;
    float4 sum = 0.0f;
    for (uint stream = 0; stream < a.streams; ++stream)
      sum += all[(t.group_y * a.streams + stream) * quads + quad];
    out[t.group_y * (a.out_stride / 4) + quad] = sum / float(a.streams);
  }
};
