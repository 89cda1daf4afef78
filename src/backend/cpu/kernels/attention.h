// Attention over 16-bit pages.
//
// A layer's part of a page is [kv head][keys, values], each in *bands* of 16 lanes: the keys as
// [band of tokens][dimension][16] and the values as [band of dimensions][token][16]. Scores and
// weighted values are then the same loop, which reads its band front to back and keeps one output
// in each lane. The queries of a tile share each load, and do not affect each other.
#pragma once

#include "backend/cpu/kernels/activations.h"

namespace tokspur::cpu::TOKSPUR_ISA {

inline constexpr size_t kBand = 16;
inline constexpr size_t kBandVectors = kBand / kLanes;

inline uint16_t* page_keys(const AttentionCall& call, size_t page, size_t kv_head) {
  const size_t head_values = size_t{2} * kPageTokens * call.layer.shape.head_dim;
  std::byte* layer = call.window.pages[page].address + call.layer.page_offset;
  return reinterpret_cast<uint16_t*>(layer) + kv_head * head_values;
}

inline uint16_t* page_values(const AttentionCall& call, size_t page, size_t kv_head) {
  return page_keys(call, page, kv_head) + size_t{kPageTokens} * call.layer.shape.head_dim;
}

// Stays finite, so that a weight of zero hides a value.
TOKSPUR_INLINE void store_saturated(uint16_t* to, Floats vector) {
  store_f16(to, smaller(splat(65504), larger(splat(-65504), vector)));
}

struct Rotation {
  std::array<float, kMaxHeadDim / 2> cosines;
  std::array<float, kMaxHeadDim / 2> sines;
};

// out = scale * rotated(N(head))
inline void prepare_head(const AttentionShape& shape, const Norm& norm, const Rotation& rotation,
                         float scale, const float* head, float* out) {
  const float* gain = norm.gain == nullptr ? nullptr : norm.gain->all().as<float>();
  if (gain != nullptr) scale *= inverse_rms(head, shape.head_dim, norm.epsilon);
  for (size_t i = 0; i < shape.head_dim; i += kLanes) {
    store(out + i, load(head + i) * scale * (gain == nullptr ? splat(1) : load(gain + i)));
  }
  const size_t pairs = shape.rotary_dim / 2;
  const bool halves = shape.pairs == RotaryPairs::halves;
  size_t j = 0;
  for (; halves && j + kLanes <= pairs; j += kLanes) {
    const Floats a = load(out + j);
    const Floats b = load(out + pairs + j);
    store(out + j, a * load(&rotation.cosines[j]) - b * load(&rotation.sines[j]));
    store(out + pairs + j, a * load(&rotation.sines[j]) + b * load(&rotation.cosines[j]));
  }
  for (; j < pairs; ++j) {
    float& first = out[halves ? j : 2 * j];
    float& second = out[halves ? pairs + j : 2 * j + 1];
    const float a = first;
    first = a * rotation.cosines[j] - second * rotation.sines[j];
    second = a * rotation.sines[j] + second * rotation.cosines[j];
  }
}

inline void prepare_token(const AttentionCall& call, uint32_t token) {
  const Attention& layer = call.layer;
  const AttentionShape& shape = layer.shape;
  const size_t dim = shape.head_dim;
  const uint32_t position = call.window.position + token;
  const float* row = call.projected.row(token);

  Rotation rotation;
  for (size_t j = 0; j < shape.rotary_dim / 2; ++j) {
    const float angle = static_cast<float>(position) * layer.frequencies->all().as<float>()[j];
    rotation.cosines[j] = std::cos(angle);
    rotation.sines[j] = std::sin(angle);
  }
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  for (uint32_t head = 0; head < shape.query_heads; ++head) {
    prepare_head(shape, layer.query_norm, rotation, scale,
                 row + size_t{head} * shape.query_stride(),
                 call.query(head / call.group(), token * call.group() + head % call.group()));
  }
  const size_t page = position / kPageTokens;
  const size_t place = position % kPageTokens;
  for (size_t head = 0; head < shape.kv_heads; ++head) {
    std::array<float, kMaxHeadDim> key;
    prepare_head(shape, layer.key_norm, rotation, 1, row + shape.keys_at() + head * dim,
                 key.data());
    const float* value = row + shape.values_at() + head * dim;
    uint16_t* keys = page_keys(call, page, head) + place / kBand * dim * kBand + place % kBand;
    uint16_t* values = page_values(call, page, head) + place * kBand;
    for (size_t i = 0; i < dim; i += kLanes) {
      std::array<uint16_t, kLanes> halves;
      store_saturated(halves.data(), load(&key[i]));
      UNROLL for (size_t lane = 0; lane < kLanes; ++lane)
        keys[(i + lane) * kBand] = halves[lane];
      store_saturated(values + i / kBand * kPageTokens * kBand + i % kBand, load(value + i));
    }
  }
}

template <size_t kQueries>
using BandSums = std::array<std::array<Floats, kBandVectors>, kQueries>;

template <size_t kQueries>
TOKSPUR_INLINE void add_band_row(const float* factors, const uint16_t* row,
                                 BandSums<kQueries>& sums) {
  std::array<Floats, kBandVectors> lanes;
  UNROLL for (size_t v = 0; v < kBandVectors; ++v)
    lanes[v] = load_f16(row + v * kLanes);
  UNROLL for (size_t q = 0; q < kQueries; ++q) {
    const Floats factor = splat(factors[q * kQueryStride]);
    UNROLL for (size_t v = 0; v < kBandVectors; ++v) {
      sums[q][v] = multiply_add(factor, lanes[v], sums[q][v]);
    }
  }
}

// Memory to ask for while a band is read: as many bytes as the band has, in kStreams pieces.
struct Lookahead {
  const uint16_t* first;
  size_t stride;
};

// out[query][lane] (+)= the sum over i < depth of factors[query][i] * band[i][lane].
template <size_t kQueries>
void multiply_band(const float* factors, const uint16_t* band, size_t depth, Lookahead ahead,
                   bool add, float* out) {
  BandSums<kQueries> sums;
  UNROLL for (size_t q = 0; q < kQueries; ++q) {
    UNROLL for (size_t v = 0; v < kBandVectors; ++v) {
      sums[q][v] = add ? load(out + q * kQueryStride + v * kLanes) : Floats{};
    }
  }
  constexpr size_t kLineRows = 2;  // in a cache line
  size_t i = 0;
  for (; i + kStreams * kLineRows <= depth; i += kStreams * kLineRows) {
    UNROLL for (size_t stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(ahead.first + stream * ahead.stride + i / kStreams * kBand);
      UNROLL for (size_t line_row = 0; line_row < kLineRows; ++line_row) {
        const size_t row = i + stream * kLineRows + line_row;
        add_band_row<kQueries>(factors + row, band + row * kBand, sums);
      }
    }
  }
  for (; i < depth; ++i) add_band_row<kQueries>(factors + i, band + i * kBand, sums);
  UNROLL for (size_t q = 0; q < kQueries; ++q) {
    UNROLL for (size_t v = 0; v < kBandVectors; ++v) {
      store(out + q * kQueryStride + v * kLanes, sums[q][v]);
    }
  }
}

// Turns the first `visible` scores into weights and the rest, up to `count`, into zeros.
// Writes the largest score and the sum of the weights to `summary`.
inline void weigh_scores(float* scores, size_t visible, size_t count, float* summary) {
  const size_t padded = round_up(count, kBand);
  std::fill(scores + visible, scores + padded, -std::numeric_limits<float>::infinity());
  Floats tops = splat(std::numeric_limits<float>::lowest());
  for (size_t i = 0; i < padded; i += kLanes) tops = larger(load(scores + i), tops);
  const float top = lane_max(tops);
  Floats sums{};
  for (size_t i = 0; i < padded; i += kLanes) {
    const Floats weights = exponential(load(scores + i) - top);
    store(scores + i, weights);
    sums += weights;
  }
  summary[0] = top;
  summary[1] = lane_sum(sums);
}

// How many positions of the segment a query sees.
inline size_t visible_tokens(const AttentionCall& call, uint32_t query, uint32_t segment) {
  const uint32_t end = call.window.position + query / call.group() + 1;
  const uint32_t start = segment * kSegmentTokens;
  return end <= start ? 0 : std::min(kSegmentTokens, end - start);
}

inline void attend_segment(const AttentionCall& call, uint32_t kv_head, Range queries,
                           uint32_t segment, uint32_t slot) {
  static constexpr std::array kTiles = {multiply_band<1>, multiply_band<2>, multiply_band<3>,
                                        multiply_band<4>, multiply_band<5>, multiply_band<6>};
  static_assert(kTiles.size() == kMaxQueryTile);
  const auto multiply_tile = kTiles[queries.count - 1];
  const size_t dim = call.layer.shape.head_dim;
  const size_t tokens = visible_tokens(call, queries.first + queries.count - 1, segment);
  if (tokens == 0) return;
  const size_t first_page = size_t{segment} * kSegmentTokens / kPageTokens;
  const size_t pages = divide_up(tokens, kPageTokens);

  // The pages' keys, then their values, then the keys that the thread is likely to read next.
  std::array<const uint16_t*, 2 * kSegmentTokens / kPageTokens + 1> blocks{};
  for (size_t page = 0; page < pages; ++page) {
    blocks[page] = page_keys(call, first_page + page, kv_head);
    blocks[pages + page] = page_values(call, first_page + page, kv_head);
  }
  blocks[2 * pages] =
      page_keys(call, std::min(first_page + pages, call.window.pages.size() - 1), kv_head);
  const size_t stream_values = kPageTokens * dim / kStreams;

  alignas(64) std::array<float, kMaxQueryTile * kQueryStride> scores;
  for (size_t token = 0; token < tokens; token += kBand) {
    const size_t block = token / kPageTokens;
    const size_t at = token % kPageTokens * dim;
    multiply_tile(call.query(kv_head, queries.first), blocks[block] + at, dim,
                  {blocks[block + 1] + at / kStreams, stream_values}, false, &scores[token]);
  }
  float* partials = call.partial(slot, kv_head, queries.first);
  for (uint32_t q = 0; q < queries.count; ++q) {
    weigh_scores(&scores[q * kQueryStride], visible_tokens(call, queries.first + q, segment),
                 tokens, partials + q * kQueryStride + dim);
  }
  for (size_t token = 0; token < tokens; token += kPageTokens) {
    const size_t block = pages + token / kPageTokens;
    for (size_t i = 0; i < dim; i += kBand) {
      const size_t at = i * kPageTokens;
      multiply_tile(&scores[token], blocks[block] + at,
                    std::min<size_t>(kPageTokens, tokens - token),
                    {blocks[block + 1] + at / kStreams, stream_values}, token > 0, partials + i);
    }
  }
}

inline void merge_partial(float* total, const float* partial, size_t dim) {
  const float top = std::max(total[dim], partial[dim]);
  const Floats weights = exponential(Floats{total[dim] - top, partial[dim] - top});
  for (size_t i = 0; i < dim; i += kLanes) {
    store(total + i,
          multiply_add(load(partial + i), splat(weights[1]), load(total + i) * weights[0]));
  }
  total[dim] = top;
  total[dim + 1] = total[dim + 1] * weights[0] + partial[dim + 1] * weights[1];
}

inline void write_attended(const AttentionCall& call, uint32_t token, uint32_t head,
                           const float* total) {
  const AttentionShape& shape = call.layer.shape;
  const uint32_t cells = shape.head_dim / kCellColumns;
  const float factor = 1 / total[shape.head_dim + 1];
  const float* gate =
      call.projected.row(token) + size_t{head} * shape.query_stride() + shape.head_dim;
  for (uint32_t cell = 0; cell < cells; ++cell) {
    CellValues values;
    UNROLL for (size_t v = 0; v < kCellVectors; ++v) {
      const size_t i = size_t{cell} * kCellColumns + v * kLanes;
      values[v] = load(total + i) * factor;
      if (shape.gated) values[v] = gated(values[v], load(gate + i));
    }
    store_cell(values, call.out, token, head * cells + cell);
  }
}

// Writes the query's output once its last segment is in.
inline void merge_segments(const AttentionCall& call, uint32_t kv_head, uint32_t query,
                           Range segments) {
  const size_t dim = call.layer.shape.head_dim;
  const uint32_t token = query / call.group();
  const uint32_t last = (call.window.position + token) / kSegmentTokens;
  float* total = call.partial(0, kv_head, query);
  for (uint32_t i = 0; i < segments.count && segments.first + i <= last; ++i) {
    const float* partial = call.partial(1 + i, kv_head, query);
    if (segments.first + i == 0) {
      std::copy_n(partial, dim + 2, total);
    } else {
      merge_partial(total, partial, dim);
    }
    if (segments.first + i == last) {
      write_attended(call, token, kv_head * call.group() + query % call.group(), total);
    }
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
