// The layout of KV pages, and the kernel that fills them.
//
// A layer's part of a page is [KV head][run of 32 tokens][keys, values], in bfloat blocks that the
// matrix primitive loads as they lie. Keys are [dim / 32][32 rows][dim % 32], and values are
// [dim][32 tokens]. The keys' rows are so ordered that the scores in a lane are those of eight
// consecutive tokens, and serve as its part of a Left for the values.
#pragma once

struct Page {
  device uint4* chunks;
};

// The keys of tokens 32 * run on. Their values follow after 4 * head_dim chunks.
FN device uint4* run_keys(constant AttentionArgs& a, device const Page* pages, uint kv_head,
                          uint run) {
  const uint runs = kKvPageTokens / kRunTokens;
  return pages[run / runs].chunks + a.page_offset + (kv_head * runs + run % runs) * 8 * a.head_dim;
}

FN uint key_row(uint slot) { return slot / 4 % 2 * 16 + fragment_column(slot / 8, slot % 4); }

#define PLACE_HEADS_BUFFERS(X)   \
  X(1, const float, projected)   \
  X(2, const float, query_gain)  \
  X(3, const float, key_gain)    \
  X(4, const float, frequencies) \
  X(5, const Page, pages)        \
  X(6, bfloat, queries)

// Normalises and rotates queries and keys, and stores queries as [token][head][dim], keys and
// values in the pages. A simdgroup takes one head, of the token group_y.
struct PlaceHeads {
  enum { threads = 32 * kHeadSimds, most_per_lane = 8 };
  typedef AttentionArgs Args;
  struct Shared {
    float head[kHeadSimds][32 * most_per_lane];
  };

  static FN float rotated(constant Args& a, threadgroup const float* head,
                          device const float* frequencies, uint dim, uint position) {
    if (dim >= a.rotary_dim) return head[dim];
    const uint count = a.rotary_dim / 2;
    const uint distance = a.adjacent_pairs != 0 ? 1 : count;
    const bool second = a.adjacent_pairs != 0 ? dim % 2 == 1 : dim >= count;
    const uint pair = a.adjacent_pairs != 0 ? dim / 2 : (second ? dim - count : dim);
    const float angle = float(position) * frequencies[pair];
    const float other = second ? head[dim - distance] : -head[dim + distance];
    return fma(head[dim], precise::cos(angle), other * precise::sin(angle));
  }

  static FN void run(constant Args& a PLACE_HEADS_BUFFERS(PARAMETER), threadgroup Shared& s,
                     Thread t) {
    const uint head = t.group_x * kHeadSimds + t.simd, token = t.group_y;
    if (head >= a.query_heads + 2 * a.kv_heads) return;
    const bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.kv_heads;
    const uint gates_before = a.gated != 0 ? min(head, a.query_heads) : 0;
    projected += token * a.width + (head + gates_before) * a.head_dim;

    const bool norm = is_query ? a.norm_queries != 0 : !is_value && a.norm_keys != 0;
    device const float* gain = is_query ? query_gain : key_gain;
    float v[most_per_lane], gains[most_per_lane], squares = 0.0f;
    UNROLL for (int i = 0; i < most_per_lane; ++i) {
      const uint dim = 32 * i + t.lane;
      v[i] = dim < a.head_dim ? projected[dim] : 0.0f;
      gains[i] = dim < a.head_dim && norm ? gain[dim] : 1.0f;
      squares = fma(v[i], v[i], squares);
    }
    const float mean = simd_sum(squares) / float(a.head_dim);
    const float scale =
        norm ? precise::rsqrt(mean + (is_query ? a.query_epsilon : a.key_epsilon)) : 1.0f;
    UNROLL for (int i = 0; i < most_per_lane; ++i)
      s.head[t.simd][32 * i + t.lane] = v[i] * scale * gains[i];
    simdgroup_barrier(mem_flags::mem_threadgroup);

    const uint position = a.position + token, slot = position % kRunTokens;
    const uint kv_head = is_query ? 0 : (head - a.query_heads) % a.kv_heads;
    device bfloat* keys = (device bfloat*)run_keys(a, pages, kv_head, position / kRunTokens);
    device bfloat* values = keys + kRunTokens * a.head_dim;
    for (uint dim = t.lane; dim < a.head_dim; dim += 32) {
      if (is_value) {
        values[dim * kRunTokens + slot] = bfloat(s.head[t.simd][dim]);
        continue;
      }
      const bfloat turned = bfloat(rotated(a, s.head[t.simd], frequencies, dim, position));
      if (is_query) {
        queries[(token * a.query_heads + head) * a.head_dim + dim] = turned;
      } else {
        keys[(dim / 32 * kRunTokens + key_row(slot)) * 32 + t.lane] = turned;
      }
    }
    // Attention weighs the rest of the run with zeros, which would not hide a NaN left there.
    if (is_value && token + 1 == a.tokens && t.lane > slot) {
      for (uint dim = 0; dim < a.head_dim; ++dim) values[dim * kRunTokens + t.lane] = bfloat(0.0f);
    }
  }
};
