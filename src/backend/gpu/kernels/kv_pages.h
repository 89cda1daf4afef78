// The layout of KV pages, and the kernel that fills them.
//
// A layer's part of a page is [KV head][run of 32 tokens][keys, values], in bfloat blocks that the
// matrix primitive loads as they lie. Keys are [dim / 32][32 rows][dim % 32], and values are
// [dim][32 tokens]. The keys' rows are so ordered that the scores in a lane are those of eight
// consecutive tokens, and serve as its part of a Left for the values.
//
// As bytes, keys and values are codes plus 128 in the same order. After them come the float scales
// of the keys, by row, and of the values, by token.
#pragma once

struct Page {
  device uint4* chunks;
};

// One KV head's tokens from 32 * run on.
FN device uint4* run_start(constant AttentionArgs& a, device const Page* pages, uint kv_head,
                           uint run) {
  const uint runs = kKvPageTokens / kRunTokens;
  return pages[run / runs].chunks + a.page_offset + (kv_head * runs + run % runs) * a.run_chunks;
}

// The two ways to store a run. Each gives its keys and its values as chunks of eight bfloats.
struct BfloatKvBlock {
  static FN device const uint4* keys(device const uint4* run, uint) { return run; }
  static FN device const uint4* values(device const uint4* run, uint dims) {
    return run + 4 * dims;
  }
};

template <bool VALUES>
struct ByteChunks {
  device const uint2* codes;
  device const float4* scales;
  uint first;

  FN uint4 operator[](uint index) const thread {
    const uint at = first + index;
    const uint2 bytes = codes[at];
    float4 low = ((device const float*)scales)[at / 4 % kRunTokens], high = low;
    if (VALUES) {
      low = scales[at % 4 * 2];
      high = scales[at % 4 * 2 + 1];
    }
    return pack_eight(four_centred_bytes(bytes.x) * low, four_centred_bytes(bytes.y) * high);
  }
};

template <bool VALUES>
FN ByteChunks<VALUES> operator+(ByteChunks<VALUES> chunks, uint count) {
  chunks.first += count;
  return chunks;
}

template <bool VALUES>
FN void stage(threadgroup uint4* to, ByteChunks<VALUES> from) {
  *to = from[0];
}

struct ByteKvBlock {
  static FN ByteChunks<false> keys(device const uint4* run, uint dims) {
    return ByteChunks<false>{(device const uint2*)run, (device const float4*)run + 4 * dims, 0};
  }
  static FN ByteChunks<true> values(device const uint4* run, uint dims) {
    return ByteChunks<true>{(device const uint2*)run + 4 * dims,
                            (device const float4*)run + 4 * dims + kRunTokens / 4, 0};
  }
};

FN uint key_row(uint slot) { return slot / 4 % 2 * 16 + fragment_column(slot / 8, slot % 4); }

#define ROPE_BUFFERS(X)                \
  X(1, const float, projected)         \
  X(2, const float, query_norm_weight) \
  X(3, const float, key_norm_weight)   \
  X(4, const float, inv_freq)          \
  X(5, const Page, pages)              \
  X(6, bfloat, queries)

// Normalises and rotates queries and keys, and stores queries as [token][head][dim], keys and
// values in the pages. A simdgroup takes one head, of the token group_y.
struct RopeAndWriteKv {
  enum { threads = 32 * kHeadSimds, most_per_lane = 8 };
  typedef Segments<AttentionArgs> Args;
  struct Shared {
    float head[kHeadSimds][32 * most_per_lane];
  };

  static FN float rotated(constant AttentionArgs& a, threadgroup const float* head,
                          device const float* inv_freq, uint dim, uint position) {
    const uint count = a.rotary_dim / 2;
    const uint distance = a.adjacent_pairs != 0 ? 1 : count;
    const bool second = a.adjacent_pairs != 0 ? dim % 2 == 1 : dim >= count;
    const uint pair = a.adjacent_pairs != 0 ? dim / 2 : (second ? dim - count : dim);
    const float angle = float(position) * inv_freq[pair];
    const float other = second ? head[dim - distance] : -head[dim + distance];
    return a.rope_scale * fma(head[dim], precise::cos(angle), other * precise::sin(angle));
  }

  // A lane has the dimensions lane, lane + 32 and so on, and zeros beyond the head.
  static FN void store_head(constant AttentionArgs& a, device uint4* run,
                            thread const float (&v)[most_per_lane], bool is_value, uint slot,
                            uint lane) {
    float largest = 0.0f;
    UNROLL for (int i = 0; i < most_per_lane; ++i)
      largest = max(largest, fabs(v[i]));
    const float scale = simd_max(largest) / 127.0f;
    if (a.byte_codes != 0 && lane == 0) {
      ((device float*)(run + 4 * a.head_dim))[is_value ? kRunTokens + slot : key_row(slot)] = scale;
    }
    UNROLL for (int i = 0; i < most_per_lane; ++i) {
      if (uint(32 * i) >= a.head_dim) break;
      const uint at = is_value ? (a.head_dim + 32 * i + lane) * kRunTokens + slot
                               : (i * kRunTokens + key_row(slot)) * 32 + lane;
      if (a.byte_codes != 0) {
        ((device uchar*)run)[at] = uchar(128.0f + (scale > 0.0f ? rint(v[i] / scale) : 0.0f));
      } else {
        ((device bfloat*)run)[at] = bfloat(v[i]);
      }
    }
  }

  static FN void run(constant Args& all ROPE_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const uint head = t.group_x * kHeadSimds + t.simd, row = all.of[0].first_row + t.group_y;
    constant AttentionArgs& a = all.of[segment_at(all, row)];
    const uint token = row - a.first_row;
    if (head >= a.query_heads + 2 * a.kv_heads) return;
    const bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.kv_heads;
    const uint gates_before = a.gated != 0 ? min(head, a.query_heads) : 0;
    projected += row * a.width + (head + gates_before) * a.head_dim;

    const bool norm = is_query ? a.norm_queries != 0 : !is_value && a.norm_keys != 0;
    device const float* weight = is_query ? query_norm_weight : key_norm_weight;
    float v[most_per_lane], gains[most_per_lane], squares = 0.0f;
    UNROLL for (int i = 0; i < most_per_lane; ++i) {
      const uint dim = 32 * i + t.lane;
      v[i] = dim < a.head_dim ? projected[dim] : 0.0f;
      gains[i] = dim < a.head_dim && norm ? weight[dim] : 1.0f;
      squares = fma(v[i], v[i], squares);
    }
    const float mean = simd_sum(squares) / float(a.head_dim);
    const float scale =
        norm ? precise::rsqrt(mean + (is_query ? a.query_epsilon : a.key_epsilon)) : 1.0f;
    UNROLL for (int i = 0; i < most_per_lane; ++i)
      s.head[t.simd][32 * i + t.lane] = v[i] * scale * gains[i];
    simdgroup_barrier(mem_flags::mem_threadgroup);

    const uint position = a.position + token;
    UNROLL for (int i = 0; i < most_per_lane; ++i) {
      const uint dim = 32 * i + t.lane;
      v[i] = s.head[t.simd][dim];
      if (!is_value && dim < a.rotary_dim)
        v[i] = rotated(a, s.head[t.simd], inv_freq, dim, position);
      if (is_query && dim < a.head_dim)
        queries[(row * a.query_heads + head) * a.head_dim + dim] = bfloat(v[i]);
    }
    if (is_query) return;
    device uint4* run = run_start(a, pages + a.first_page, (head - a.query_heads) % a.kv_heads,
                                  position / kRunTokens);
    const uint slot = position % kRunTokens;
    store_head(a, run, v, is_value, slot, t.lane);

    // Attention weighs the rest of the run with zeros, which would not hide a NaN left there.
    if (!is_value || token + 1 < a.tokens || t.lane <= slot) return;
    if (a.byte_codes != 0) {
      ((device float*)(run + 4 * a.head_dim))[kRunTokens + t.lane] = 0.0f;
    } else {
      device bfloat* values = (device bfloat*)(run + 4 * a.head_dim);
      for (uint dim = 0; dim < a.head_dim; ++dim) values[dim * kRunTokens + t.lane] = bfloat(0.0f);
    }
  }
};
