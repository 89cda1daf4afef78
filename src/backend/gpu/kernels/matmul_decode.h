// weights * activations for a few tokens, at the speed of memory. A threadgroup takes TILES rows of
// tiles and TOKENS tokens. Simdgroup s sums steps s, s + SIMDS, ..., and the parts are added in
// order, so that the bytes depend on SIMDS alone. With one simdgroup they are PrefillMatmul's.
// AHEAD steps of weights are in flight.
#pragma once

template <class Format, int TOKENS, int TILES, int AHEAD, int SIMDS>
struct DecodeMatmul {
  enum {
    simds = SIMDS,
    threads = 32 * simds,
    across = (TOKENS + 15) / 16,
    serves_experts = TOKENS == 8 || SIMDS == 1,
    starts_early = 1,
    // On CUDA a few registers more would cost a threadgroup on each core, and a quarter of the
    // speed.
    groups_per_core = SIMDS == 1 || Format::bits > (TOKENS == 32 ? 5 : 8) ? 0
                      : TOKENS == 32                                      ? 2
                                                                          : 3
  };
  typedef MatmulArgs Args;
  struct Shared {
    float4 parts[simds][TILES][TOKENS][4];
    float factors[TOKENS];
  };

  static FN void add_slice(thread Sums (&sums)[TILES][across], constant Args& a,
                           thread const LaneTile<Format> (&tiles)[TILES], int slice,
                           device const uint4* step, uint tokens, uint lane) {
    device const RightPiece* blocks = (device const RightPiece*)(step + slice * kBlockChunks);
    Left w[TILES];
    UNROLL for (int i = 0; i < TILES; ++i)
      w[i] = tiles[i].slice(a.weights, slice);
    if (TOKENS == 8) {
      static_assert(TOKENS > 8 || TILES == 1, "eight tokens take one tile");
      multiply(sums[0][0], w[0], load_right_pieces(blocks, lane, tokens - 1));
    } else {
      multiply_slice(sums, w, blocks, a.weights.steps * kStepChunks, tokens, lane);
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    if (!serves_experts) admit_next_dispatch();
    const Share share =
        serves_experts ? early_share(a, blocks, t, TOKENS) : plain_share(a, t, TOKENS);
    if (serves_experts && a.routing != kUnrouted) {
      if (share.block.tokens == 0) return;
      weights = expert_weights<Format>(a, weights, shared_weights, share.block.expert);
    }
    const Block mine = share.block;
    const uint first_tile = share.rows * TILES;
    activations += activation_chunk(a.weights.steps, mine.input, 0);

    TileRows<Format, TILES> rows;
    rows.start(a, weights, first_tile, t.lane);
    LaneTile<Format> ring[AHEAD][TILES];
    UNROLL for (int k = 0; k < AHEAD; ++k) {
      if (t.simd + k * simds < a.weights.steps) rows.load(ring[k], a.weights, t.simd + k * simds);
    }
    await_earlier_dispatches();
    find_norm_factors(a, squares, mine, s.factors, simds, t);

    Sums sums[TILES][across] = {};
    for (uint first_step = t.simd; first_step < a.weights.steps; first_step += AHEAD * simds) {
      UNROLL for (int k = 0; k < AHEAD; ++k) {
        const uint step = first_step + k * simds;
        if (step >= a.weights.steps) break;
        device const uint4* inputs = activations + step * kStepChunks;
        if (Format::in_memory) {
          ROLLED for (int slice = 0; slice < kSlices; ++slice)
              add_slice(sums, a, ring[k], slice, inputs, mine.tokens, t.lane);
        } else {
          UNROLL for (int slice = 0; slice < kSlices; ++slice)
            add_slice(sums, a, ring[k], slice, inputs, mine.tokens, t.lane);
        }
        const uint later = step + AHEAD * simds;
        if (later < a.weights.steps) rows.load(ring[k], a.weights, later);
      }
    }
    add_parts_and_emit(a MATMUL_BUFFERS(ARGUMENT), s, t, sums, mine, first_tile);
  }

  static FN void add_parts_and_emit(constant Args& a MATMUL_BUFFERS(PARAMETER),
                                    threadgroup Shared& s, Thread t,
                                    thread const Sums (&sums)[TILES][across], Block mine,
                                    uint first_tile) {
    UNROLL for (int i = 0; i < TILES; ++i) {
      UNROLL for (int n = 0; n < across; ++n) {
        park_sums(s.parts[t.simd][i][16 * n], sums[i][n], TOKENS == 8 ? 8 : 16, t.lane);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    static_assert(2 * TOKENS * TILES <= threads, "a thread emits one side of a tile");
    const uint side = t.index % 2, token = t.index / 2 % TOKENS, tile = t.index / (2 * TOKENS);
    if (tile >= TILES || token >= mine.tokens) return;
    float4 top = 0.0f, bottom = 0.0f;
    UNROLL for (int i = 0; i < simds; ++i) {
      top += s.parts[i][tile][token][side];
      bottom += s.parts[i][tile][token][2 + side];
    }
    emit_decoded(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, first_tile + tile, side, top,
                 bottom, s.factors + token);
  }
};
