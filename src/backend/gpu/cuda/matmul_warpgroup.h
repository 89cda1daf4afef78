// PrefillMatmul's work, and its bytes, over Hopper's matrix primitive. On other GPUs these kernels
// are empty, and the host does not offer them.
#pragma once

// As for SortActivations, whose place it takes. It serves no experts.
#define TRANSPOSE_BUFFERS(X)     \
  X(1, const uint4, activations) \
  X(2, const Block, no_blocks)   \
  X(3, uint, transposed)

// Writes activations as [step][token / 8][slice][word of a chunk][token % 8][unit], for
// MatmulArgs::sorted_tokens. A threadgroup takes the step group_x of 32 tokens.
struct TransposeActivations {
  enum { threads = kSortThreads };
  typedef MatmulArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a TRANSPOSE_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    static_assert(kSortTokens == 8 * threads / 32, "a simdgroup takes eight tokens");
    const uint eight = t.group_y * (threads / 32) + t.simd;
    activations += (eight * a.weights.steps + t.group_x) * kStepChunks + t.lane;
    transposed += (t.group_x * (a.sorted_tokens / 8) + eight) * kStepChunks * 4 + t.lane;
    uint4 chunks[kSlices];
    UNROLL for (int slice = 0; slice < kSlices; ++slice)
      chunks[slice] = activations[slice * kBlockChunks];
    UNROLL for (int i = 0; i < 4 * kSlices; ++i)
      transposed[32 * i] = chunks[i / 4][i % 4];
  }
};

// Each simdgroup unpacks one row of tiles into registers while its last slice is multiplied. The
// first thread keeps some steps of activations on their way into threadgroup memory.
template <class Format, int TOKENS>
struct WarpgroupMatmul {
  enum { simds = TOKENS / kWarpgroupTokens * kWarpgroupSimds, threads = 32 * simds };
  enum { groups_per_core = 8 / simds, across = TOKENS / 16, stages = kWarpgroupStages };
  enum { stage_chunks = TOKENS / 8 * kStepChunks };
  static_assert(stages * stage_chunks >= simds * TOKENS * 4, "each simdgroup parks a tile's sums");
  typedef MatmulArgs Args;
  struct Shared {
    Arrivals filled[stages], freed[stages];
  };

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(128) uint4 staged[];
    const Share share = plain_share(a, t, TOKENS);
    const uint steps = a.weights.steps, tile = share.rows * simds + t.simd;
    const auto request = [&](uint step) {
      s.filled[step % stages].arrive_expecting(16 * stage_chunks);
      s.filled[step % stages].copy(
          staged + step % stages * stage_chunks,
          activations + (step * a.sorted_tokens + share.block.input) / 8 * kStepChunks,
          16 * stage_chunks);
    };
    TileRows<Format, 1> rows;
    rows.start(a, weights, tile, t.lane);
    LaneTile<Format> current, next[1];
    rows.load(next, a.weights, 0);
    for (uint step = 0; t.index == 0 && step < stages; ++step) {
      s.filled[step].start(1);
      s.freed[step].start(simds);
      if (step < steps) request(step);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    Sums sums[across] = {};
    ROLLED for (uint step = 0; step < steps; ++step) {
      take_loaded(current, next[0], steps >> 31);
      rows.load(next, a.weights, min(step + 1, steps - 1));
      const uint4* stage = staged + step % stages * stage_chunks;
      UNROLL for (int slice = 0; slice < kSlices; ++slice) {
        Left w = current.slice(a.weights, slice);
        // Bfloat weights would be `current` itself, which the next step overwrites too soon.
        if (Format::bits == 16) take_loaded(w, Left(w), steps >> 31);
        settle(w);
        if (slice == 0) s.filled[step % stages].await(step / stages);
        begin_products();
        UNROLL for (int word = 0; word < 4; word += 2) {
          UNROLL for (int first = 0; first < TOKENS; first += kWarpgroupTokens) {
            multiply_words(sums + first / 16, w, word,
                           stage + first / 8 * kStepChunks + slice * kBlockChunks);
          }
        }
        end_products();
        await_products<1>();
        // From here on, the step before has been read.
        if (step == 0 || step - 1 + stages >= steps) continue;
        if (slice == 0 && t.lane == 0) s.freed[(step - 1) % stages].arrive();
        if (slice == 1 && t.index == 0) {
          s.freed[(step - 1) % stages].await((step - 1) / stages);
          request(step - 1 + stages);
        }
      }
    }
    await_products<0>();
    UNROLL for (int n = 0; n < across; ++n)
      take_sums(sums[n]);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    emit_tile<across>(a MATMUL_BUFFERS(ARGUMENT), (float4*)staged + t.simd * TOKENS * 4, sums,
                      share.block.place, share.block.tokens, tile, t.lane);
#endif
  }
};
