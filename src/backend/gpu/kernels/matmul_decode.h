// weights * activations for a few tokens, at the speed of memory. A threadgroup takes TILES rows of
// tiles and TOKENS tokens. Simdgroup s sums steps s, s + kDecodeSimds, ..., and the parts are added
// in order, so that every variant gives the same bytes. AHEAD steps of weights are in flight.
// The variant for 8 tokens also serves experts, with group_y as the block.
#pragma once

template <class Format, int TOKENS, int TILES, int AHEAD>
struct DecodeMatmul {
  enum {
    simds = kDecodeSimds,
    threads = 32 * simds,
    across = (TOKENS + 15) / 16,
    starts_early = 1
  };
  typedef MatmulArgs Args;
  struct Shared {
    float4 parts[simds][TILES][TOKENS][4];
  };

  static FN void load(thread LaneTile<Format> (&to)[TILES], constant Args& a,
                      device const uint4* weights, uint first_tile, uint step, uint lane) {
    if (step >= a.weights.steps) return;
    UNROLL for (int i = 0; i < TILES; ++i) {
      const uint tile = min(first_tile + i, a.tiles - 1);
      to[i].load(a.weights, weights, tile * a.weights.steps + step, lane);
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    // Threadgroups that read the same weights are neighbours, and so meet them in the cache.
    const uint token_groups = TOKENS < 32 ? 1 : (a.tokens + TOKENS - 1) / TOKENS;
    const uint first_tile = t.group_x / token_groups * TILES;
    Block mine = plain_block(a, t.group_x % token_groups * TOKENS, TOKENS);
    if (TOKENS == 8 && a.routing != kUnrouted) {
      await_earlier_dispatches();
      mine = routed_block(a, blocks + t.group_y);
      if (mine.tokens == 0) return;
      weights = expert_weights<Format>(a, weights, shared_weights, mine.expert);
    }
    const uint last = TOKENS == 8 ? mine.tokens - 1 : 7;
    const uint stride = a.weights.steps * kStepChunks;  // between blocks of eight tokens
    activations += activation_chunk(a.weights.steps, mine.input, 0);

    LaneTile<Format> ring[AHEAD][TILES];
    UNROLL for (int k = 0; k < AHEAD; ++k)
      load(ring[k], a, weights, first_tile, t.simd + k * simds, t.lane);
    await_earlier_dispatches();

    Sums sums[TILES][across] = {};
    for (uint first_step = t.simd; first_step < a.weights.steps; first_step += AHEAD * simds) {
      UNROLL for (int k = 0; k < AHEAD; ++k) {
        const uint step = first_step + k * simds;
        if (step >= a.weights.steps) break;
        UNROLL for (int slice = 0; slice < kSlices; ++slice) {
          device const uint4* block = activations + step * kStepChunks + slice * kBlockChunks;
          Right x[TOKENS / 8];
          UNROLL for (int n = 0; n < TOKENS / 8; ++n)
            x[n] = load_right(block + n * stride, t.lane, last);
          UNROLL for (int i = 0; i < TILES; ++i) {
            const Left w = ring[k][i].slice(a.weights, slice);
            if (TOKENS == 8) multiply(sums[i][0], w, x[0]);
            UNROLL for (int n = 0; n < TOKENS / 16; ++n)
              multiply(sums[i][n], w, x[2 * n], x[2 * n + 1]);
          }
        }
        load(ring[k], a, weights, first_tile, step + AHEAD * simds, t.lane);
      }
    }

    UNROLL for (int i = 0; i < TILES; ++i) {
      UNROLL for (int n = 0; n < across; ++n) {
        park_sums(s.parts[t.simd][i][16 * n], sums[i][n], TOKENS == 8 ? 8 : 16, t.lane);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    static_assert(2 * TOKENS * TILES <= threads, "a thread emits one part of a tile");
    const uint part = t.index % 2, token = t.index / 2 % TOKENS, tile = t.index / (2 * TOKENS);
    if (tile >= TILES || token >= mine.tokens) return;
    float4 top = 0.0f, bottom = 0.0f;
    UNROLL for (int i = 0; i < simds; ++i) {
      top += s.parts[i][tile][token][part];
      bottom += s.parts[i][tile][token][2 + part];
    }
    emit(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, first_tile + tile, part, top, bottom);
  }
};
