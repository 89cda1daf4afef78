// weights * activations for many tokens, at the speed of the matrix units. A threadgroup takes 64
// tokens, and each simdgroup unpacks TILES rows of tiles straight into registers. Steps are summed
// in order, so that every variant gives the same bytes.
//
// STAGES is the steps of activations in threadgroup memory. With 2, a step is copied while the one
// before is multiplied, which takes asynchronous copies and many registers. With 0, they are read
// through the cache.
#pragma once

// emit() for a whole tile that is added to the residual, which it would wait for token by token.
template <int ACROSS>
FN void add_parked(constant MatmulArgs& a, device float* out, threadgroup const float4* room,
                   int tokens, uint lane) {
  enum { batch = kRoomyGpu ? 8 : 2 };  // of loads in flight
  static_assert(2 * ACROSS % batch == 0, "whole batches");
  device float4* own = (device float4*)out + lane % 4;
  ROLLED for (int first = lane / 4; first < min(16 * ACROSS, tokens); first += 8 * batch) {
    float4 x[batch];
    UNROLL for (int i = 0; i < batch; ++i)
      x[i] = own[(first + 8 * i < tokens ? first + 8 * i : first) * (a.out_stride / 4)];
    UNROLL for (int i = 0; i < batch; ++i) {
      const int token = first + 8 * i;
      if (token < tokens)
        own[token * (a.out_stride / 4)] = float4(room[4 * token + lane % 4]) + x[i];
    }
  }
}

// Gives out a simdgroup's sums for one tile and the first `tokens` of 16 * ACROSS, through `room`.
template <int ACROSS>
FN void emit_tile(constant MatmulArgs& a MATMUL_BUFFERS(PARAMETER), threadgroup float4* room,
                  thread const Sums* sums, uint place, int tokens, uint tile, uint lane) {
  UNROLL for (int n = 0; n < ACROSS; ++n)
    park_sums(room + 16 * n * 4, sums[n], 16, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  if (a.outcome == kAdd && a.aligned != 0 && (tile + 1) * kTileRows <= a.rows) {
    add_parked<ACROSS>(a, out + ulong(place) * a.out_stride + tile * kTileRows, room, tokens, lane);
  } else {
    const uint side = lane % 2;
    for (int i = lane / 2; i < 16 * ACROSS && i < tokens; i += 16) {
      emit(a MATMUL_BUFFERS(ARGUMENT), place + i, tile, side, room[4 * i + side],
           room[4 * i + 2 + side]);
    }
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);
}

template <class Format, int TILES, int SIMDS, int STAGES>
struct PrefillMatmul {
  enum { threads = 32 * SIMDS, tokens = kActivationTokens, across = tokens / 16 };
  enum { staged_chunks = tokens / 8 * kStepChunks, parked = STAGES == 2 ? int(tokens) : 32 };
  // Plain 4-bit codes do without take_loaded(), which would leave their wide tile too few registers
  // for a third threadgroup on an H100's core. That tile asks for its weights before the barrier.
  enum { is_slab = int(Format::rows) == kSlabRows, loads_early = is_slab && TILES == 2 };
  typedef MatmulArgs Args;
  struct Shared {
    uint4 chunks[STAGES > 0 ? STAGES* staged_chunks : SIMDS* parked * 4];
  };
  static_assert(sizeof(Shared) >= SIMDS * parked * 64, "each simdgroup parks a tile's sums");

  static FN void stage_step(threadgroup uint4* to, device const uint4* activations, uint steps,
                            uint step, uint index) {
    // One address for all of a thread's copies spares registers, but is slower on an H100.
    const uint own = STAGES == 2 ? 0 : index;
    activations += own / kStepChunks * steps * kStepChunks + own % kStepChunks;
    UNROLL for (int i = 0; i < staged_chunks / threads; ++i) {
      const uint at = i * threads + index - own;
      stage(to + (at + own),
            activations + (at / kStepChunks * steps + step) * kStepChunks + at % kStepChunks);
    }
  }

  template <class Pointer>
  static FN void multiply_step(thread Sums (&sums)[TILES][across], constant Args& a,
                               thread const LaneTile<Format> (&tiles)[TILES], Pointer step,
                               uint stride, uint real, uint lane) {
    UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      Left w[TILES];
      UNROLL for (int i = 0; i < TILES; ++i)
        w[i] = tiles[i].slice(a.weights, slice);
      multiply_slice(sums, w, step + slice * kBlockChunks * kChunkPieces, stride, real, lane);
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const Share share = share_of(a, blocks, t, tokens);
    const Block mine = share.block;
    if (mine.tokens == 0) return;
    weights = expert_weights<Format>(a, weights, shared_weights, mine.expert);
    const uint steps = a.weights.steps, first_tile = (share.rows * SIMDS + t.simd) * TILES;
    activations += activation_chunk(steps, mine.input, 0);
    threadgroup uint4* staged = s.chunks;

    TileRows<Format, TILES> rows;
    rows.start(a, weights, first_tile, t.lane);
    Sums sums[TILES][across] = {};
    LaneTile<Format> current[TILES], next[TILES];
    if (STAGES == 2) {
      rows.load(next, a.weights, 0);
      stage_step(staged, activations, steps, 0, t.index);
    }
    for (uint step = 0; step < steps; ++step) {
      if (STAGES == 1) stage_step(staged, activations, steps, step, t.index);
      if (STAGES < 2) rows.load(current, a.weights, step);
      if (STAGES == 0) {
        multiply_step(sums, a, current,
                      (device const RightPiece*)(activations + step * kStepChunks),
                      steps * kStepChunks, mine.tokens, t.lane);
        continue;
      }
      if (loads_early) {
        UNROLL for (int i = 0; i < TILES; ++i)
          current[i] = next[i];
        rows.load(next, a.weights, min(step + 1, steps - 1));
      }
      finish_staging();
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (STAGES == 1) {
        multiply_step(sums, a, current, (threadgroup const RightPiece*)staged, kStepChunks,
                      mine.tokens, t.lane);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        continue;
      }
      UNROLL for (int i = 0; i < TILES; ++i) {
        if (is_slab && !loads_early) current[i] = next[i];
        if (!is_slab) take_loaded(current[i], next[i], steps >> 31);
      }
      if (step + 1 < steps) {
        stage_step(staged + (step + 1) % 2 * staged_chunks, activations, steps, step + 1, t.index);
        if (!loads_early) rows.load(next, a.weights, step + 1);
      }
      multiply_step(sums, a, current,
                    (threadgroup const RightPiece*)(staged + step % 2 * staged_chunks), kStepChunks,
                    mine.tokens, t.lane);
    }

    if (STAGES == 2) threadgroup_barrier(mem_flags::mem_threadgroup);
    threadgroup float4* room = (threadgroup float4*)staged + t.simd * parked * 4;
    UNROLL for (int turn = 0; turn < TILES * tokens / parked; ++turn) {
      const uint tile = turn * parked / tokens, first = turn * parked % tokens;
      emit_tile<parked / 16>(a MATMUL_BUFFERS(ARGUMENT), room, &sums[tile][first / 16],
                             mine.place + first, int(mine.tokens - first), first_tile + tile,
                             t.lane);
    }
  }
};
