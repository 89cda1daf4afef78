// What the decode and prefill matmuls share: their buffers, and the way out for their results.
#pragma once

#define MATMUL_BUFFERS(X)           \
  X(1, const uint4, weights)        \
  X(2, const uint4, activations)    \
  X(3, const float, bias)           \
  X(4, float, out)                  \
  X(5, uint4, hidden)               \
  X(6, const Block, blocks)         \
  X(7, const uint4, shared_weights) \
  X(8, float, squares)

// Up to `most` tokens from `first` on, of a matmul that is not routed.
FN Block plain_block(constant MatmulArgs& a, uint first, uint most) {
  return Block{0, min(a.tokens - first, most), first, first};
}

FN Block routed_block(constant MatmulArgs& a, device const Block* block) {
  return Block{block->expert, block->tokens,
               a.routing == kBlockPlaces ? block->place : block->input, block->place};
}

// What a threadgroup multiplies: some tokens, by the matrix's `rows`-th group of rows. Threadgroups
// that read the same weights, or the same routed tokens, are neighbours and meet them in the cache.
struct Share {
  Block block;
  uint rows;
};

FN Share plain_share(constant MatmulArgs& a, Thread t, uint tokens) {
  return Share{plain_block(a, t.group_x * tokens, tokens), a.first_y + t.group_y};
}

FN Share share_of(constant MatmulArgs& a, device const Block* blocks, Thread t, uint tokens) {
  if (a.routing == kUnrouted) return plain_share(a, t, tokens);
  return Share{routed_block(a, blocks + a.first_y + t.group_y), t.group_x};
}

// share_of() for a kernel that starts early, and so the one that admits the next dispatch. The
// experts' first matmul waits for the table of blocks, and only then admits their second. That one
// can therefore read the table, and ask for its weights, while the first still runs.
FN Share early_share(constant MatmulArgs& a, device const Block* blocks, Thread t, uint tokens) {
  if (a.routing == kBlockInputs) await_earlier_dispatches();
  admit_next_dispatch();
  if (a.routing == kUnrouted) return plain_share(a, t, tokens);
  device const Block* block = blocks + a.first_y + t.group_y;
  const uint place = load_fresh(&block->place), input = load_fresh(&block->input);
  return Share{Block{load_fresh(&block->expert), load_fresh(&block->tokens),
                     a.routing == kBlockPlaces ? place : input, place},
               t.group_x};
}

template <class Format>
FN device const uint4* expert_weights(constant MatmulArgs& a, device const uint4* weights,
                                      device const uint4* shared_weights, uint expert) {
  if (expert == a.experts) return shared_weights;
  return weights + ulong(expert * a.tiles * a.weights.steps) * Format::tile_chunks(a.weights);
}

// Adds one slice of TILES tiles times some sixteens of tokens, whose blocks of eight are `stride`
// chunks apart. An Apple GPU skips the blocks after the first `real` tokens. An H100 loses more by
// the branches than it gains.
template <int TILES, int ACROSS, class Pointer>
FN void multiply_slice(thread Sums (&sums)[TILES][ACROSS], thread const Left (&w)[TILES],
                       Pointer blocks, uint stride, uint real, uint lane) {
  UNROLL for (uint n = 0; n < ACROSS; ++n) {
    const Pointer first = blocks + 2 * n * stride * kChunkPieces;
    const Pointer second = first + stride * kChunkPieces;
#ifndef __CUDACC__
    if (n > 0 && 16 * n >= real) continue;
#endif
#if !defined(__CUDACC__) && TENSOR_OPS == 0
    static_assert(TILES == 1, "each block is read once");
    multiply(sums[0][n], w[0], load_right_pieces(first, lane, 7));
    if (16 * n + 8 < real) multiply_second(sums[0][n], w[0], load_right_pieces(second, lane, 7));
#else
    const Right x[2] = {load_right_pieces(first, lane, 7), load_right_pieces(second, lane, 7)};
    UNROLL for (int i = 0; i < TILES; ++i)
      multiply(sums[i][n], w[i], x[0], x[1]);
#endif
  }
}

// Results pass through threadgroup memory as [token][16 rows of a tile], so that they leave as
// vectors whatever the lane layout. Keeps the first `tokens` columns of `sums`.
FN void park_sums(threadgroup float4* to, Sums sums, uint tokens, uint lane) {
  threadgroup float* line = (threadgroup float*)to + fragment_line(lane);
  UNROLL for (int j = 0; j < 4; ++j) {
    const uint token = fragment_column(fragment_quarter(lane), j);
    if (token < tokens) {
      line[token * kTileRows] = sums.top[j];
      line[token * kTileRows + 8] = sums.bottom[j];
    }
  }
}

FN float4 activation(constant MatmulArgs& a, float4 v) {
  float4 z = v;
  if (a.gelu != 0) z = v * (float4(1.59576912f) + float4(0.0713548163f) * v * v);
  return v * float4(sigmoid(z.x), sigmoid(z.y), sigmoid(z.z), sigmoid(z.w));
}

// Four results of one token, from `row` on.
FN void emit_rows(constant MatmulArgs& a MATMUL_BUFFERS(PARAMETER), uint token, uint row,
                  float4 v) {
  if (row >= a.rows) return;
  out += ulong(token) * a.out_stride + row;
  if (a.outcome == kUpAfterGate) {
    store_activation_quad(hidden, a.hidden_steps, token, row,
                          activation(a, *(device float4*)out) * v);
  } else if (a.aligned != 0 && row + 4 <= a.rows && a.outcome != kStoreBiased) {
    if (a.outcome == kAdd) v += *(device float4*)out;
    *(device float4*)out = v;
  } else {
    UNROLL for (int i = 0; i < 4; ++i) {
      if (row + i >= a.rows) continue;
      if (a.outcome == kStoreBiased) v[i] += bias[row + i];
      out[i] = a.outcome == kAdd ? out[i] + v[i] : v[i];
    }
  }
}

// The results of one token for rows 4 * side on (`top`) and 8 + 4 * side on (`bottom`) of a tile.
FN void emit(constant MatmulArgs& a MATMUL_BUFFERS(PARAMETER), uint token, uint tile, uint side,
             float4 top, float4 bottom) {
  if (tile >= a.tiles) return;
  if (a.outcome == kGateAndUp) {
    store_activation_quad(hidden, a.hidden_steps, token, 8 * tile + 4 * side,
                          activation(a, top) * bottom);
  } else {
    emit_rows(a MATMUL_BUFFERS(ARGUMENT), token, kTileRows * tile + 4 * side, top);
    emit_rows(a MATMUL_BUFFERS(ARGUMENT), token, kTileRows * tile + 4 * side + 8, bottom);
  }
}

// Finds what a decode matmul multiplies each token's results by. A barrier must follow.
FN void find_norm_factors(constant MatmulArgs& a, device const float* squares, Block block,
                          threadgroup float* factors, uint simds, Thread t) {
  if (a.norm.quads == 0) return;
  ROLLED for (uint token = t.simd; token < block.tokens; token += simds) {
    const float total = total_of_squares(squares, a.norm.quads, block.input + token, t.lane);
    if (t.lane == 0) factors[token] = precise::rsqrt(total / a.norm.columns + a.norm.epsilon);
  }
}

// emit(), with either end of a deferred norm.
FN void emit_decoded(constant MatmulArgs& a MATMUL_BUFFERS(PARAMETER), uint token, uint tile,
                     uint side, float4 top, float4 bottom, threadgroup const float* factor) {
  if (a.norm.quads != 0) {
    top *= *factor;
    bottom *= *factor;
  }
  if (a.outcome != kAddForNorm)
    return emit(a MATMUL_BUFFERS(ARGUMENT), token, tile, side, top, bottom);
  if (tile >= a.tiles) return;
  const uint row = kTileRows * tile + 4 * side;
  device float4* x = (device float4*)(out + token * a.out_stride + row);
  top += x[0];
  bottom += x[2];
  x[0] = top;
  x[2] = bottom;
  squares[token * (a.rows / 8) + 2 * tile + side] =
      leave_for_norm(hidden, a.hidden_steps, bias, token, row, top) +
      leave_for_norm(hidden, a.hidden_steps, bias, token, row + 8, bottom);
}
