// weights * activations for many tokens, at the speed of the matrix units. A threadgroup takes 64
// tokens (group_x), which it stages a step ahead. Each simdgroup unpacks TILES rows of tiles
// straight into registers. Steps are summed in order, so that every variant gives the same bytes.
// For experts, group_y is the block of tokens and group_x the tiles.
#pragma once

template <class Format, int TILES, int SIMDS>
struct PrefillMatmul {
  enum { threads = 32 * SIMDS, tokens = kActivationTokens, across = tokens / 16 };
  enum { staged_chunks = tokens / 8 * kStepChunks };
  typedef MatmulArgs Args;
  struct Shared {
    uint4 staged[2][staged_chunks];
  };

  static FN void stage_step(threadgroup uint4* to, device const uint4* activations, uint steps,
                            uint step, uint index) {
    UNROLL for (int i = 0; i < staged_chunks / threads; ++i) {
      const uint at = i * threads + index;
      stage(to + at,
            activations + (at / kStepChunks * steps + step) * kStepChunks + at % kStepChunks);
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const bool routed = a.routing != kUnrouted;
    const uint first_tile = ((routed ? t.group_x : t.group_y) * SIMDS + t.simd) * TILES;
    Block mine = plain_block(a, t.group_x * tokens, tokens);
    if (routed) {
      mine = routed_block(a, blocks + t.group_y);
      if (mine.tokens == 0) return;
      weights = expert_weights<Format>(a, weights, shared_weights, mine.expert);
    }
    activations += activation_chunk(a.weights.steps, mine.input, 0);
    uint row_starts[TILES];
    LaneTile<Format> next[TILES];
    UNROLL for (int i = 0; i < TILES; ++i) {
      row_starts[i] = min(first_tile + i, a.tiles - 1) * a.weights.steps;
      next[i].load(a.weights, weights, row_starts[i], t.lane);
    }
    stage_step(s.staged[0], activations, a.weights.steps, 0, t.index);

    Sums sums[TILES][across] = {};
    for (uint step = 0; step < a.weights.steps; ++step) {
      finish_staging();
      threadgroup_barrier(mem_flags::mem_threadgroup);
      LaneTile<Format> current[TILES];
      UNROLL for (int i = 0; i < TILES; ++i)
        current[i] = next[i];
      if (step + 1 < a.weights.steps) {
        stage_step(s.staged[(step + 1) % 2], activations, a.weights.steps, step + 1, t.index);
        UNROLL for (int i = 0; i < TILES; ++i) {
          next[i].load(a.weights, weights, row_starts[i] + step + 1, t.lane);
        }
      }
      UNROLL for (int slice = 0; slice < kSlices; ++slice) {
        Left w[TILES];
        UNROLL for (int i = 0; i < TILES; ++i)
          w[i] = current[i].slice(a.weights, slice);
        UNROLL for (int n = 0; n < across; ++n) {
          threadgroup const uint4* block =
              s.staged[step % 2] + 2 * n * kStepChunks + slice * kBlockChunks;
          const Right first = load_right(block, t.lane, 7),
                      second = load_right(block + kStepChunks, t.lane, 7);
          UNROLL for (int i = 0; i < TILES; ++i)
            multiply(sums[i][n], w[i], first, second);
        }
      }
    }

    static_assert(SIMDS * tokens * 4 <= 2 * staged_chunks, "each simdgroup parks one tile");
    threadgroup float4* parked = (threadgroup float4*)s.staged + t.simd * tokens * 4;
    UNROLL for (int i = 0; i < TILES; ++i) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      UNROLL for (int n = 0; n < across; ++n)
        park_sums(parked + 16 * n * 4, sums[i][n], 16, t.lane);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (uint token = t.lane / 2, part = t.lane % 2; token < mine.tokens; token += 16) {
        emit(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, first_tile + i, part,
             parked[4 * token + part], parked[4 * token + 2 + part]);
      }
    }
  }
};
