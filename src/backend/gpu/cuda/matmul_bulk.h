// DecodeMatmul's work for up to eight tokens, and its bytes, with Hopper's bulk copies. Weights
// wait in threadgroup memory and not in registers, so a threadgroup can take two rows of tiles. On
// other GPUs these kernels are empty, and the host does not offer them.
#pragma once

// Each simdgroup has a ring of `depth` steps, which it fills while the dispatch before still runs.
template <class Format>
struct BulkMatmul {
  enum { simds = kDecodeSimds, threads = 32 * simds, starts_early = 1 };
  enum { groups_per_core = Format::bits > 8 ? 1 : 3, depth = BULK_DEPTH(Format::bits) };
  enum { is_slab = int(Format::rows) == kSlabRows };
  typedef DecodeMatmul<Format, 8, 2, 1, simds> Plain;
  typedef MatmulArgs Args;
  struct Shared {
    typename Plain::Shared plain;
    Arrivals filled[simds][depth];
  };

  static FN void load_inputs(Right (&x)[kSlices], const uint4* step, uint tokens, uint lane) {
    UNROLL for (int slice = 0; slice < kSlices; ++slice)
      x[slice] = load_right(step + slice * kBlockChunks, lane, tokens - 1);
  }

  // `stored` is a slab, or two tiles.
  static FN void add_step(Sums (&sums)[2][1], constant WeightArgs& w, const uint4* stored,
                          const Right (&x)[kSlices], uint lane) {
    LaneTile<Format> tiles[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      const uint4* tile = stored + (is_slab ? 0 : i * Format::tile_chunks(w));
      const uint row = (is_slab ? i * kTileRows : 0) + fragment_line(lane);
      tiles[i].top.load(w, tile, row, fragment_quarter(lane));
      tiles[i].bottom.load(w, tile, row + 8, fragment_quarter(lane));
    }
    UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      UNROLL for (int i = 0; i < 2; ++i)
        multiply(sums[i][0], tiles[i].slice(w, slice), x[slice]);
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(128) uint4 staged[];
    t.simd = __shfl_sync(~0u, t.simd, 0);  // which tells the compiler that all lanes agree
    Arrivals* filled = s.filled[t.simd];
    if (t.lane < depth) filled[t.lane].start(1);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const Share share = early_share(a, blocks, t, 8);
    if (a.routing != kUnrouted) {
      if (share.block.tokens == 0) return;
      weights = expert_weights<Format>(a, weights, shared_weights, share.block.expert);
    }
    const Block mine = share.block;
    const uint steps = a.weights.steps, chunks = Format::tile_chunks(a.weights);
    weights += ulong(2 * share.rows * steps) * chunks;
    // A last tile without a neighbour is taken twice.
    const uint4* lower = weights + (2 * share.rows + 1 < a.tiles ? steps * chunks : 0);
    uint4* ring = staged + t.simd * depth * 2 * chunks;
    const auto request = [&](uint slot, uint step) {
      if (step >= steps || t.lane != 0) return;
      uint4* to = ring + slot * 2 * chunks;
      filled[slot].arrive_expecting(32 * chunks);
      if (is_slab) return filled[slot].copy_once(to, weights + step * 2 * chunks, 32 * chunks);
      filled[slot].copy_once(to, weights + step * chunks, 16 * chunks);
      filled[slot].copy_once(to + chunks, lower + step * chunks, 16 * chunks);
    };
    ROLLED for (uint slot = 0; slot < depth; ++slot) request(slot, t.simd + slot * simds);
    await_earlier_dispatches();

    activations += activation_chunk(steps, mine.input, 0);
    Right x[kSlices];
    load_inputs(x, activations + min(t.simd, steps - 1) * kStepChunks, mine.tokens, t.lane);
    find_norm_factors(a, squares, mine, s.plain.factors, simds, t);
    Sums sums[2][1] = {};
    ROLLED for (uint step = t.simd, turn = 0; step < steps; step += simds, ++turn) {
      if (turn > 0) load_inputs(x, activations + step * kStepChunks, mine.tokens, t.lane);
      filled[turn % depth].await(turn / depth);
      add_step(sums, a.weights, ring + turn % depth * 2 * chunks, x, t.lane);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      request(turn % depth, step + depth * simds);
    }
    Plain::add_parts_and_emit(a MATMUL_BUFFERS(ARGUMENT), s.plain, t, sums, mine, 2 * share.rows);
#endif
  }
};
