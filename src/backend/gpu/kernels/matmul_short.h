// DecodeMatmul's bytes for routed matrices of at most kDecodeSimds steps, such as an expert's down
// matrix, where most of its simdgroups would idle. Each step is then a part of the sum by itself,
// so one simdgroup can take a whole row of tiles. group_y is a block of up to 8 tokens.
#pragma once

template <class Format, int AHEAD>
struct ShortMatmul {
  enum { simds = kShortSimds, threads = 32 * simds };
  typedef MatmulArgs Args;
  struct Shared {
    float4 parked[simds][8][4];
  };

  static FN void run(constant Args& a MATMUL_BUFFERS(PARAMETER), threadgroup Shared& s, Thread t) {
    const Block mine = routed_block(a, blocks + t.group_y);
    if (mine.tokens == 0) return;
    weights = expert_weights<Format>(a, weights, shared_weights, mine.expert);
    const uint steps = a.weights.steps, tile = t.group_x * simds + t.simd;
    const uint row_start = min(tile, a.tiles - 1) * steps;
    activations += activation_chunk(steps, mine.input, 0);

    Sums total = zero_sums();
    for (uint first = 0; first < steps; first += AHEAD) {
      LaneTile<Format> loaded[AHEAD];
      UNROLL for (int k = 0; k < AHEAD; ++k)
        loaded[k].load(a.weights, weights, row_start + min(first + k, steps - 1), t.lane);
      UNROLL for (int k = 0; k < AHEAD; ++k) {
        if (first + k >= steps) break;
        device const uint4* step = activations + (first + k) * kStepChunks;
        Sums part = zero_sums();
        UNROLL for (int slice = 0; slice < kSlices; ++slice) {
          multiply(part, loaded[k].slice(a.weights, slice),
                   load_right(step + slice * kBlockChunks, t.lane, mine.tokens - 1));
        }
        total.top += part.top;
        total.bottom += part.bottom;
      }
    }

    park_sums(s.parked[t.simd][0], total, 8, t.lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const uint part = t.lane % 2, token = t.lane / 2;
    if (token >= mine.tokens) return;
    emit(a MATMUL_BUFFERS(ARGUMENT), mine.place + token, tile, part, s.parked[t.simd][token][part],
         s.parked[t.simd][token][2 + part]);
  }
};
