// Attention over KV pages, with a running softmax. The rows of one KV head are its
// (token, query head) pairs, so that the heads of a group read each key once. A run of which a row
// sees nothing leaves that row's sums as they are: rows do not depend on their neighbours.
#pragma once

#define ATTENTION_BUFFERS(X)    \
  X(1, const uint4, queries)    \
  X(2, const Page, pages)       \
  X(3, const float, projected)  \
  X(4, float2, partial_sums)    \
  X(5, float2, partial_weights) \
  X(6, uint4, mixed)

FN uint first_seen(constant AttentionArgs& a, uint token) {
  return max(a.position + token + 1, a.start + a.sliding_window) - a.sliding_window;
}
FN uint last_seen(constant AttentionArgs& a, uint token) {
  return max(a.position + token, a.block_last);
}

// One of the two rows that a lane holds.
struct SoftmaxRow {
  uint token, head;
  bool real;      // if not, it repeats the last row and is not written
  float row_max;  // the highest score so far; finite, so that differences are never NaN
  float total;    // this lane's share of the sum of weights

  FN void start(constant AttentionArgs& a, uint kv_head, uint row) thread {
    const uint group = a.query_heads / a.kv_heads;
    real = row < a.tokens * group;
    row = min(row, a.tokens * group - 1);
    token = row / group;
    head = kv_head * group + row % group;
    row_max = -1e30f;
    total = 0.0f;
  }

  // Takes the scores of eight tokens from `position` on, and returns their weights. Earlier sums
  // must be multiplied by `rescale`.
  FN uint4 weigh(constant AttentionArgs& a, float4 first, float4 second, uint position,
                 thread float& rescale) thread {
    // One comparison serves both ends, since a position before the first wraps round.
    const uint from = first_seen(a, token), seen = last_seen(a, token) - from;
    position -= from;
    float highest = row_max;
    UNROLL for (int j = 0; j < 4; ++j) {
      first[j] = position + j <= seen ? first[j] * a.score_scale : -2e30f;
      second[j] = position + j + 4 <= seen ? second[j] * a.score_scale : -2e30f;
      highest = max(highest, max(first[j], second[j]));
    }
    highest = line_max(highest);
    rescale = highest == row_max ? 1.0f : fast::exp2(row_max - highest);
    row_max = highest;
    total *= rescale;
    UNROLL for (int j = 0; j < 4; ++j) {
      first[j] = fast::exp2(first[j] - row_max);
      second[j] = fast::exp2(second[j] - row_max);
      total += first[j] + second[j];
    }
    return pack_eight(first, second);
  }
};

// 16 rows by DIMS dimensions, in one simdgroup.
template <int DIMS>
struct AttentionTile {
  enum { slices = DIMS / 32, pieces = DIMS / 16 };
  SoftmaxRow top, bottom;
  Left query[slices];
  Sums sums[pieces];

  FN void start(constant AttentionArgs& a, device const uint4* queries, uint kv_head,
                uint first_row, uint first_dim, uint lane) thread {
    top.start(a, kv_head, first_row + fragment_line(lane));
    bottom.start(a, kv_head, first_row + fragment_line(lane) + 8);
    queries += first_dim / 8 + fragment_quarter(lane);
    UNROLL for (int i = 0; i < slices; ++i) {
      query[i].top = queries[(top.token * a.query_heads + top.head) * a.head_dim / 8 + 4 * i];
      query[i].bottom =
          queries[(bottom.token * a.query_heads + bottom.head) * a.head_dim / 8 + 4 * i];
    }
    UNROLL for (int i = 0; i < pieces; ++i)
      sums[i] = zero_sums();
  }

  template <class Pointer>
  FN void score(thread Sums (&scores)[2], Pointer keys, uint lane) const thread {
    scores[0] = scores[1] = zero_sums();
    UNROLL for (int i = 0; i < 2 * slices; ++i, keys = keys + 2 * kBlockChunks) {
      multiply(scores[i % 2], query[i / 2], load_right(keys, lane, 7),
               load_right(keys + kBlockChunks, lane, 7));
    }
  }

  // The weights of a run's values.
  FN Left weigh(constant AttentionArgs& a, thread const Sums (&scores)[2], uint run,
                uint lane) thread {
    const uint position = run * kRunTokens + 8 * fragment_quarter(lane);
    float top_rescale, bottom_rescale;
    const Left weights = {
        top.weigh(a, scores[0].top, scores[1].top, position, top_rescale),
        bottom.weigh(a, scores[0].bottom, scores[1].bottom, position, bottom_rescale)};
    if (top_rescale != 1.0f || bottom_rescale != 1.0f) {
      UNROLL for (int i = 0; i < pieces; ++i) {
        sums[i].top *= top_rescale;
        sums[i].bottom *= bottom_rescale;
      }
    }
    return weights;
  }
};

// The first run that the rows from `row` on read, and the last that those up to `row` do.
FN uint first_run(constant AttentionArgs& a, uint row) {
  return first_seen(a, row / (a.query_heads / a.kv_heads)) / kRunTokens;
}
FN uint last_run(constant AttentionArgs& a, uint row) {
  return last_seen(a, min(row / (a.query_heads / a.kv_heads), a.tokens - 1)) / kRunTokens;
}

// Gates two neighbouring dimensions of a head, and stores them for the output matmul.
FN void store_mixed(constant AttentionArgs& a, device const float* projected, device uint4* mixed,
                    uint token, uint head, uint dim, float2 v) {
  if (a.gated != 0) {
    const float2 gate =
        *(device const float2*)(projected + token * a.width + (2 * head + 1) * a.head_dim + dim);
    v *= float2(sigmoid(gate.x), sigmoid(gate.y));
  }
  store_activation_pair(mixed, a.out_steps, token, head * a.head_dim + dim, v.x, v.y);
}

// Each simdgroup takes 16 rows of the KV head group_x through all their runs. Values are staged
// while keys are scored, and the next keys while values are summed.
template <int DIM, class Run>
struct PrefillAttention {
  enum { simds = kAttentionPrefillSimds, threads = 32 * simds, rows = simds * kAttentionRows };
  typedef AttentionArgs Args;
  struct Shared {
    uint4 keys[4 * DIM], values[4 * DIM];
  };

  // Waits for the staging before it, and for all reads of `to`.
  template <class Chunks>
  static FN void stage_next(threadgroup uint4* to, Chunks from, uint index) {
    finish_staging();
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int i = 0; i < 4 * DIM; i += threads)
      stage(to + i + index, from + i + index);
  }

  static FN void run(constant Args& a ATTENTION_BUFFERS(PARAMETER), threadgroup Shared& s,
                     Thread t) {
    // The last rows have the most work, so they start first.
    const uint first_row =
        ((a.tokens * (a.query_heads / a.kv_heads) - 1) / rows - a.first_group - t.group_y) * rows;
    uint run = first_run(a, first_row);
    device const uint4* stored = run_start(a, pages, t.group_x, run);
    stage_next(s.keys, Run::keys(stored, DIM), t.index);
    AttentionTile<DIM> tile;
    tile.start(a, queries, t.group_x, first_row + t.simd * kAttentionRows, 0, t.lane);
    for (const uint last = last_run(a, first_row + rows - 1); run <= last; ++run) {
      stage_next(s.values, Run::values(stored, DIM), t.index);
      stored = run_start(a, pages, t.group_x, min(run + 1, last));
      Sums scores[2];
      tile.score(scores, (threadgroup const uint4*)s.keys, t.lane);
      const Left weights = tile.weigh(a, scores, run, t.lane);
      stage_next(s.keys, Run::keys(stored, DIM), t.index);
      threadgroup const uint4* values = s.values;
      UNROLL for (int i = 0; i < DIM / 16; ++i, values += 2 * kBlockChunks) {
        multiply(tile.sums[i], weights, load_right(values, t.lane, 7),
                 load_right(values + kBlockChunks, t.lane, 7));
      }
    }
    finish_staging();

    const float top_share = 1.0f / line_sum(tile.top.total),
                bottom_share = 1.0f / line_sum(tile.bottom.total);
    UNROLL for (int i = 0; i < DIM / 16; ++i) {
      const float4 top = tile.sums[i].top * top_share, bottom = tile.sums[i].bottom * bottom_share;
      UNROLL for (int j = 0; j < 4; j += 2) {
        const uint dim = 16 * i + fragment_column(fragment_quarter(t.lane), j);
        if (tile.top.real)
          store_mixed(a, projected, mixed, tile.top.token, tile.top.head, dim,
                      float2(top[j], top[j + 1]));
        if (tile.bottom.real)
          store_mixed(a, projected, mixed, tile.bottom.token, tile.bottom.head, dim,
                      float2(bottom[j], bottom[j + 1]));
      }
    }
  }
};

// A threadgroup takes 16 rows of one segment's KV head (group_x) through the runs of one split
// (group_y). Its simdgroups share out the head's dimensions. It leaves
// partial_sums[token][head][split][dim], and the row max and total in
// partial_weights[token][head][split].
template <int DIM, class Run>
struct DecodeAttention {
  enum { dims = kAttentionDecodeDims, simds = DIM / dims, threads = 32 * simds };
  typedef Segments<AttentionArgs> Args;
  struct Shared {
    float4 scores[2][simds][4][32];  // two copies in turn, so that one barrier serves a run
  };

  static FN void add_scores(thread Sums (&scores)[2], threadgroup float4 (&all)[simds][4][32],
                            Thread t) {
    UNROLL for (int i = 0; i < 2; ++i) {
      all[t.simd][2 * i][t.lane] = scores[i].top;
      all[t.simd][2 * i + 1][t.lane] = scores[i].bottom;
      scores[i] = zero_sums();
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int from = 0; from < simds; ++from) {
      UNROLL for (int i = 0; i < 2; ++i) {
        scores[i].top += all[from][2 * i][t.lane];
        scores[i].bottom += all[from][2 * i + 1][t.lane];
      }
    }
  }

  static FN void run(constant Args& all ATTENTION_BUFFERS(PARAMETER), threadgroup Shared& s,
                     Thread t) {
    constant AttentionArgs& a = all.of[t.group_x % all.count];
    const uint kv_head = t.group_x / all.count % a.kv_heads,
               first_row = t.group_x / all.count / a.kv_heads * kAttentionRows;
    // The grid has the size of the widest segment, and the splits of the deepest.
    if (first_row * a.kv_heads >= a.tokens * a.query_heads) return;
    if (t.group_y * kRunTokens >= a.position + a.tokens) return;
    queries += a.first_row * a.query_heads * (DIM / 8);
    pages += a.first_page;
    AttentionTile<dims> tile;
    tile.start(a, queries, kv_head, first_row, t.simd * dims, t.lane);
    const uint first = first_run(a, first_row), last = last_run(a, first_row + kAttentionRows - 1);
    for (uint run = first + (t.group_y - first) % kAttentionSplits; run <= last;
         run += kAttentionSplits) {
      device const uint4* stored = run_start(a, pages, kv_head, run);
      const uint share = 4 * dims * t.simd;
      Right values[dims / 8];
      UNROLL for (int i = 0; i < dims / 8; ++i)
        values[i] = load_right(Run::values(stored, DIM) + share + i * kBlockChunks, t.lane, 7);
      Sums scores[2];
      tile.score(scores, Run::keys(stored, DIM) + share, t.lane);
      add_scores(scores, s.scores[run / kAttentionSplits % 2], t);
      const Left weights = tile.weigh(a, scores, run, t.lane);
      UNROLL for (int i = 0; i < dims / 16; ++i)
        multiply(tile.sums[i], weights, values[2 * i], values[2 * i + 1]);
    }

    UNROLL for (int side = 0; side < 2; ++side) {
      const SoftmaxRow row = side == 0 ? tile.top : tile.bottom;
      const float total = line_sum(row.total);
      if (!row.real) continue;
      const uint at =
          ((a.first_row + row.token) * a.query_heads + row.head) * kAttentionSplits + t.group_y;
      if (t.simd == 0 && fragment_quarter(t.lane) == 0)
        partial_weights[at] = float2(row.row_max, total);
      UNROLL for (int i = 0; i < dims / 16; ++i) {
        const float4 v = side == 0 ? tile.sums[i].top : tile.sums[i].bottom;
        UNROLL for (int j = 0; j < 4; j += 2) {
          const uint dim = t.simd * dims + 16 * i + fragment_column(fragment_quarter(t.lane), j);
          partial_sums[(at * DIM + dim) / 2] = float2(v[j], v[j + 1]);
        }
      }
    }
  }
};

// Reduces the splits. A threadgroup takes 64 dimensions of one head (group_x) of the token group_y,
// and each simdgroup every simds-th split.
struct ReduceSplits {
  enum { simds = kHeadSimds, threads = 32 * simds, each = kAttentionSplits / simds };
  typedef Segments<AttentionArgs> Args;
  struct Shared {
    float2 sums[simds][32];
    float totals[simds];
  };

  static FN void run(constant Args& all ATTENTION_BUFFERS(PARAMETER), threadgroup Shared& s,
                     Thread t) {
    const uint row = all.of[0].first_row + t.group_y;
    constant AttentionArgs& a = all.of[segment_at(all, row)];
    const uint token = row - a.first_row, column = t.group_x * kAttentionDecodeDims + 2 * t.lane;
    const uint head = column / a.head_dim, dim = column % a.head_dim;
    const uint splits = min(last_seen(a, token) / kRunTokens + 1, uint(kAttentionSplits));
    const uint first = (row * a.query_heads + head) * kAttentionSplits;

    float2 parts[each], weights[each];
    UNROLL for (int i = 0; i < each; ++i) {
      const uint at = first + min(i * simds + t.simd, splits - 1);
      parts[i] = partial_sums[(at * a.head_dim + dim) / 2];
      weights[i] = partial_weights[at];
    }
    static_assert(kAttentionSplits == 64, "a lane looks at two row maxima");
    const float row_max = simd_max(max(partial_weights[first + min(t.lane, splits - 1)].x,
                                       partial_weights[first + min(t.lane + 32, splits - 1)].x));
    float2 sum = 0.0f;
    float total = 0.0f;
    UNROLL for (int i = 0; i < each; ++i) {
      const float share = i * simds + t.simd < splits ? fast::exp2(weights[i].x - row_max) : 0.0f;
      sum += parts[i] * share;
      total += weights[i].y * share;
    }
    s.sums[t.simd][t.lane] = sum;
    if (t.lane == 0) s.totals[t.simd] = total;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (t.simd != 0) return;
    UNROLL for (int i = 1; i < simds; ++i) {
      sum += s.sums[i][t.lane];
      total += s.totals[i];
    }
    store_mixed(a, projected, mixed, row, head, dim, sum / total);
  }
};
