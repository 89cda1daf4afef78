// Every entry point. TENSOR_OPS is the Apple tier: 0 for simdgroup matrices, 1 for tensor
// operations, and 2 for those and the packed matmuls.
// clang-format off
#include "dialect.h"
#include "params.h"
#include "arithmetic.h"
#include "fragment.h"
#include "activations.h"
#include "levels.h"
#include "weights.h"
#include "embed.h"
#include "norm.h"
#include "matmul.h"
#include "matmul_decode.h"
#include "matmul_prefill.h"
#include "matmul_short.h"
#if TENSOR_OPS == 2
#include "matmul_packed.h"
#endif
#include "experts.h"
#include "segments.h"
#include "kv_pages.h"
#include "attention.h"
#include "delta_net.h"
#include "drafting.h"
#include "peak.h"
// clang-format on

// Wider codes keep as many bytes in flight with fewer steps. Those and tables also need more
// registers to unpack, and an H100 holds a third threadgroup only below 86.
#define FORMAT_KERNELS(name, bits, factors, table)                                              \
  typedef Unit<bits, factors, table> name##_unit;                                               \
  KERNEL(embed_##name, EMBED_BUFFERS, Embed<name##_unit>)                                       \
  KERNEL(decode8_##name, MATMUL_BUFFERS,                                                        \
         DecodeMatmul<name##_unit, 8, 1, (bits + table < 5 ? 3 : 2)>)                           \
  KERNEL(short_##name, MATMUL_BUFFERS, ShortMatmul<name##_unit, (bits < 8 ? 4 : 1)>)            \
  KERNEL(decode16_##name, MATMUL_BUFFERS, DecodeMatmul<name##_unit, 16, 1, (bits < 6 ? 2 : 1)>) \
  KERNEL(decode32_##name, MATMUL_BUFFERS, DecodeMatmul<name##_unit, 32, 2, 1>)                  \
  KERNEL(prefill_narrow_##name, MATMUL_BUFFERS, PrefillMatmul<name##_unit, 1, kPrefillSimds>)   \
  KERNEL(prefill_wide_##name, MATMUL_BUFFERS,                                                   \
         PrefillMatmul<name##_unit, kPrefillWideTiles, kPrefillSimds>)
WEIGHT_FORMATS(FORMAT_KERNELS)

#if TENSOR_OPS == 2
KERNEL(packed2_scaled4, MATMUL_BUFFERS, PackedMatmul<scaled4_unit, 2>)
KERNEL(packed4_scaled4, MATMUL_BUFFERS, PackedMatmul<scaled4_unit, 4>)
KERNEL(packed2_affine4, MATMUL_BUFFERS, PackedMatmul<affine4_unit, 2>)
KERNEL(packed4_affine4, MATMUL_BUFFERS, PackedMatmul<affine4_unit, 4>)
#endif

KERNEL(multiply_at_peak, PEAK_BUFFERS, MultiplyAtPeak)
KERNEL(normalize_rows, NORM_BUFFERS, Normalize<false>)
KERNEL(normalize_any, NORM_BUFFERS, Normalize<true>)

KERNEL(top_k_experts, ROUTING_BUFFERS, TopKExperts)
KERNEL(group_by_expert, ROUTING_BUFFERS, GroupByExpert)
KERNEL(gather_tokens, GATHER_BUFFERS, GatherTokens)
KERNEL(mix_experts, MIX_BUFFERS, MixExperts)

#define ATTENTION_KERNELS(dim)                                                                 \
  KERNEL(prefill_attention_##dim, ATTENTION_BUFFERS, PrefillAttention<dim, BfloatKvBlock>)     \
  KERNEL(decode_attention_##dim, ATTENTION_BUFFERS, DecodeAttention<dim, BfloatKvBlock>)       \
  KERNEL(prefill_attention_bytes_##dim, ATTENTION_BUFFERS, PrefillAttention<dim, ByteKvBlock>) \
  KERNEL(decode_attention_bytes_##dim, ATTENTION_BUFFERS, DecodeAttention<dim, ByteKvBlock>)
ATTENTION_KERNELS(64)
ATTENTION_KERNELS(128)
ATTENTION_KERNELS(256)
KERNEL(rope_and_write_kv, ROPE_BUFFERS, RopeAndWriteKv)
KERNEL(reduce_splits, ATTENTION_BUFFERS, ReduceSplits)

KERNEL(convolve, CONVOLVE_BUFFERS, Convolve)
KERNEL(recur, RECUR_BUFFERS, Recur)
KERNEL(gate_heads, GATE_HEADS_BUFFERS, GateHeads)

KERNEL(top_k, TOP_K_BUFFERS, TopK)
KERNEL(mix_taps, TAPS_BUFFERS, MixTaps)
