// A decode matmul that hands 4-bit codes to the M5's matrix units as they lie in memory, and
// applies the factors to the sums. Its weights are never rounded, so its bytes are not those of
// DecodeMatmul, though they are the same for any TILES and any token count.
//
// The codes of a tile are read as 32 rows of 64, the block that shipping engines use: row 2r is the
// first half of the tile's row r, and row 2r + 1 its second. They meet 16 rows of inputs, the first
// halves of eight tokens and then the second halves. Only sums of like halves are kept, which
// costs nothing at eight tokens, since the units take 16 rows at a time.
#pragma once

// A threadgroup takes TILES rows of tiles and eight tokens. Simdgroups share out the steps.
template <class Format, int TILES>
struct PackedMatmul {
  enum { simds = kDecodeSimds, threads = 32 * simds, tokens = 8, depth = kTileColumns / 2 };
  static_assert(Format::Layout::bytes % 128 == 0, "packed tensors start at multiples of 128 bytes");
  typedef MatmulArgs Args;
  struct Shared {
    uint4 staged[simds][kStepChunks];  // [half][token][64 columns]; at the end, the results
    float4 totals[simds][tokens];      // of the inputs in each unit
  };

  // A lane stages one unit of one token, in the order of a word's codes: even columns first.
  static FN void stage_step(threadgroup Shared& s, device const uint4* step, Thread t) {
    const uint token = fragment_line(t.lane), unit = fragment_quarter(t.lane);
    float total = 0.0f;
    UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      const uint4 pairs = step[slice * kBlockChunks + 4 * token + unit];
      uint4 sorted;
      UNROLL for (int i = 0; i < 2; ++i) {
        sorted[i] = (pairs[2 * i] & 0xffffu) | pairs[2 * i + 1] << 16;
        sorted[2 + i] = pairs[2 * i] >> 16 | (pairs[2 * i + 1] & 0xffff0000u);
      }
      s.staged[t.simd][(unit / 2 * tokens + token) * 8 + unit % 2 * kSlices + slice] = sorted;
      UNROLL for (int i = 0; i < 4; ++i)
        total += pair_first(pairs[i]) + pair_second(pairs[i]);
    }
    ((threadgroup float*)s.totals[t.simd])[4 * token + unit] = total;
  }

  // GROUP columns share their factors. A lane sums the token `line`, for the tile's rows
  // 2 * quarter and the next, and the same eight rows further down.
  template <int GROUP>
  static FN void add_tile(thread float4& sums, constant WeightArgs& w, device const uint4* tile,
                          threadgroup Shared& s, Thread t) {
    constexpr auto shape = mpp::tensor_ops::matmul2d_descriptor(
        16, 32, GROUP, false, true, false, mpp::tensor_ops::matmul2d_descriptor::mode::multiply);
    mpp::tensor_ops::matmul2d<shape, execution_simdgroup> op;
    tensor<threadgroup bfloat, dextents<int, 2>, tensor_inline> inputs(
        (threadgroup bfloat*)s.staged[t.simd], dextents<int, 2>{int(depth), 16},
        array<int, 2>{1, int(depth)});
    tensor<device uint4b_format, dextents<int, 2>, tensor_inline> codes(
        (device uchar*)tile, dextents<int, 2>{int(depth), 32}, array<int, 2>{1, int(depth)});
    const float4 totals = s.totals[t.simd][fragment_line(t.lane)];
    UNROLL for (int first = 0; first < depth; first += GROUP) {
      auto a = inputs.template slice<GROUP, 16>(first, 0);
      auto b = codes.template slice<GROUP, 32>(first, 0);
      auto c =
          op.template get_destination_cooperative_tensor<remove_addrspace_t<decltype(a)>,
                                                         remove_addrspace_t<decltype(b)>, float>();
      op.run(a, b, c);
      UNROLL for (int i = 0; i < 8; ++i) {
        const int piece = i / 4, j = i % 4, side = j % 2, unit = 2 * side + first / kUnitColumns;
        const float total = GROUP == depth ? totals[2 * side] + totals[2 * side + 1] : totals[unit];
        Format stored;
        stored.load(w, tile, 4 * (8 * piece + 2 * fragment_quarter(t.lane) + j / 2) + unit);
        const float2 f = stored.factors(0, w.halves != 0);
        const float centred = fma(-float(Format::middle), total, c[8 * piece + 4 * side + j]);
        sums[i / 2] = fma(f.x, centred, fma(f.y, total, sums[i / 2]));
      }
    }
  }

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const uint token_groups = (a.tokens + tokens - 1) / tokens, steps = a.weights.steps;
    const uint first_tile = t.group_x / token_groups * TILES;
    const Block mine = plain_block(a, t.group_x % token_groups * tokens, tokens);
    activations += activation_chunk(steps, mine.input, 0);

    float4 sums[TILES] = {};
    for (uint step = t.simd; step < steps; step += simds) {
      stage_step(s, activations + step * kStepChunks, t);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      UNROLL for (int i = 0; i < TILES; ++i) {
        const uint index = min(first_tile + i, a.tiles - 1) * steps + step;
        device const uint4* tile = weights + ulong(index) * Format::tile_chunks(a.weights);
        if (Format::affine != 0 && a.weights.per_unit == 0) {
          add_tile<depth>(sums[i], a.weights, tile, s, t);
        } else {
          add_tile<kUnitColumns>(sums[i], a.weights, tile, s, t);
        }
      }
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }

    static_assert(TILES * tokens * 4 <= kStepChunks, "results are parked as [tile][token][row]");
    UNROLL for (int i = 0; i < TILES; ++i) {
      threadgroup float2* rows =
          (threadgroup float2*)(s.staged[t.simd] + (i * tokens + fragment_line(t.lane)) * 4);
      rows[fragment_quarter(t.lane)] = float2(sums[i].x, sums[i].y);
      rows[4 + fragment_quarter(t.lane)] = float2(sums[i].z, sums[i].w);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const uint part = t.index % 2, token = t.index / 2 % tokens, tile = t.index / (2 * tokens);
    if (tile >= TILES || token >= mine.tokens) return;
    float4 top = 0.0f, bottom = 0.0f;
    UNROLL for (int i = 0; i < simds; ++i) {
      top += as_type<float4>(s.staged[i][t.index / 2 * 4 + part]);
      bottom += as_type<float4>(s.staged[i][t.index / 2 * 4 + 2 + part]);
    }
    emit(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, first_tile + tile, part, top, bottom);
  }
};
