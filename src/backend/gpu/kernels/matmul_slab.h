// weights * activations for 4-bit codes on Apple GPUs, which have too few ALU operations to scale
// each weight. The codes of a group are multiplied as they are, and its factors applied to the sum:
//
//   sum = scale * (codes . inputs) + (offset * (total of the inputs) + sum)
//
// A simdgroup takes one row of slabs, and every 2^part_bits-th step of it. The parts are added in
// order, so the bytes depend on the Core's way of multiplying, but not on its tokens or on SIMDS.
#pragma once

// Reads slabs whose factors serve GROUP columns.
template <int FACTORS, int GROUP, int HALVES>
struct Slab {
  typedef TileLayout<4, FACTORS> Layout;
  enum {
    columns = GROUP,
    groups = kTileColumns / GROUP,  // in a step
    words = GROUP / kUnitColumns,   // in a quarter of one row's group
    chunks =
        (Layout::bytes + (FACTORS == kAffine && GROUP == 32 ? Layout::extension_bytes : 0)) / 16
  };

  static FN uint tile_chunks(constant WeightArgs&) { return chunks / 2; }

  // A quarter of the codes of one row's group. `y` repeats `x` if that is all.
  static FN uint2 codes(device const uint4* slab, int group, uint row, uint quarter) {
    const uint at = (row * groups + group) * 4 + quarter;
    if (words == 2) return ((device const uint2*)slab)[at];
    return uint2(((device const uint*)slab)[at]);
  }

  // The scale, and the weight of code 0, of the row `line` below `first`, in the same tile.
  static FN float2 factors(device const uint4* slab, int group, uint first, uint line) {
    slab += Layout::groups_at / 16;
    const uint at = group * kTileRows + line, down = factor_index(first, 0, groups);
    if (FACTORS == kAffine) return widen(((device const uint*)slab + at)[down], HALVES != 0);
    const float scale = widen(uint(((device const ushort*)slab + at)[down]), true).x;
    return float2(scale, -8.0f * scale);
  }

  // The same for one quarter of a tile's rows.
  static FN void four_factors(thread float4& scales, thread float4& offsets,
                              device const uint4* slab, int group, int tile, uint quarter) {
    const uint at = factor_index(kTileRows * tile, group, groups) / 4;
    slab += Layout::groups_at / 16;
    if (FACTORS == kAffine) {
      const uint4 stored = (slab + at)[quarter];
      UNROLL for (int i = 0; i < 4; ++i) {
        const float2 both = widen(stored[i], HALVES != 0);
        scales[i] = both.x;
        offsets[i] = both.y;
      }
    } else {
      const uint2 stored = ((device const uint2*)slab + at)[quarter];
      scales = widen(stored.x, stored.y, true);
      offsets = scales * -8.0f;
    }
  }
};

// A Core is one simdgroup's sums for 32 rows and `tokens` tokens. It has
//   Format, tokens
//   room                   the float4s of threadgroup memory that a simdgroup needs
//   start(a, activations, block, lane)
//   add_step(slab, step, room, lane)
//   park(room, turn, lane) leaves 16 tokens from 16 * turn on, or all, as [tile][token][16 rows]
template <class Core, int SIMDS>
struct SlabMatmul {
  typedef typename Core::Format Format;
  enum { threads = 32 * SIMDS, parked = Core::tokens < 16 ? int(Core::tokens) : 16 };
  static_assert(Core::room >= 2 * parked * 4, "the sums leave through the room");
  typedef MatmulArgs Args;
  struct Shared {
    float4 rooms[SIMDS][Core::room];
    float factors[Core::tokens];
  };

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const Share share = share_of(a, blocks, t, Core::tokens);
    const Block mine = share.block;
    if (mine.tokens == 0) return;
    weights = expert_weights<Format>(a, weights, shared_weights, mine.expert);
    const uint parts = 1u << a.part_bits, slabs = uint(SIMDS) >> a.part_bits;
    const uint first_slab = share.rows * slabs, slab = first_slab + (t.simd >> a.part_bits);
    const uint steps = 2 * slab < a.tiles ? a.weights.steps : 0;
    weights += ulong(slab * steps) * Format::chunks;
    find_norm_factors(a, squares, mine, s.factors, SIMDS, t);

    Core core;
    core.start(a, activations, mine, t.lane);
    for (uint step = t.simd & (parts - 1); step < steps; step += parts)
      core.add_step(weights + step * Format::chunks, step, s.rooms[t.simd], t.lane);

    UNROLL for (int turn = 0; turn < Core::tokens / parked; ++turn) {
      if (turn > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
      core.park(s.rooms[t.simd], turn, t.lane);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      ROLLED for (uint i = t.index; i < slabs * 2 * parked * 2; i += threads) {
        const uint side = i % 2, token = turn * parked + i / 2 % parked, tile = i / (2 * parked);
        if (token >= mine.tokens) continue;
        const uint at = i / 2 % (2 * parked) * 4 + side;
        float4 top = 0.0f, bottom = 0.0f;
        ROLLED for (uint part = 0; part < parts; ++part) {
          top += s.rooms[tile / 2 * parts + part][at];
          bottom += s.rooms[tile / 2 * parts + part][at + 2];
        }
        emit_decoded(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, 2 * first_slab + tile, side,
                     top, bottom, s.factors + token);
      }
    }
  }
};
