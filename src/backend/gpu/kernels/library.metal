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
#include "float_weights.h"
#include "grid_weights.h"
#include "embed.h"
#include "norm.h"
#include "deferred_norm.h"
#include "matmul.h"
#include "matmul_decode.h"
#include "matmul_prefill.h"
#ifdef __CUDACC__
#include "../cuda/warpgroup.h"
#include "../cuda/matmul_warpgroup.h"
#include "../cuda/matmul_bulk.h"
#else
#include "matmul_slab.h"
#include "sorted_activations.h"
#if TENSOR_OPS == 0
#include "matmul_simdgroup.h"
#else
#include "matmul_tensor.h"
#endif
#if TENSOR_OPS == 2
#include "matmul_packed.h"
#endif
#endif
#include "experts.h"
#include "segments.h"
#include "kv_pages.h"
#include "attention.h"
#include "attention_decode.h"
#include "attention_splits.h"
#include "attention_prefill.h"
#ifdef __CUDACC__
#include "../cuda/attention_staged.h"
#endif
#include "sparse_pages.h"
#include "sparse_index.h"
#include "sparse_attention.h"
#include "delta_net.h"
#include "delta_net_step.h"
#include "streams.h"
#include "ngram.h"
#include "drafting.h"
#include "vision_rows.h"
#include "vision_attention.h"
#include "peak.h"
#ifdef __CUDACC__
#include "../cuda/peak.h"
#endif
// clang-format on

#include "matmul_variants.h"

KERNEL(multiply_at_peak, PEAK_BUFFERS, MultiplyAtPeak)
#ifdef __CUDACC__
KERNEL(multiply_at_hopper_peak, PEAK_BUFFERS, MultiplyAtHopperPeak)
#endif
KERNEL(normalize_rows, NORM_BUFFERS, Normalize<false>)
KERNEL(normalize_any, NORM_BUFFERS, Normalize<true>)
KERNEL(total_squares, TOTAL_BUFFERS, TotalSquares)
KERNEL(rescale_rows, RESCALE_BUFFERS, Rescale)

KERNEL(top_k_experts, ROUTING_BUFFERS, TopKExperts)
KERNEL(group_by_expert, ROUTING_BUFFERS, GroupByExpert)
KERNEL(gather_tokens, GATHER_BUFFERS, GatherTokens)
KERNEL(mix_experts, MIX_BUFFERS, MixExperts)

#define ATTENTION_KERNELS(dim, Prefill)                                                         \
  KERNEL(prefill_attention_##dim, PREFILL_ATTENTION_BUFFERS, Prefill<dim>)                      \
  KERNEL(decode_attention_##dim, DECODE_ATTENTION_BUFFERS, DecodeAttention<dim, BfloatKvBlock>) \
  KERNEL(decode_attention_bytes_##dim, DECODE_ATTENTION_BUFFERS, DecodeAttention<dim, ByteKvBlock>)
#ifdef __CUDACC__
ATTENTION_KERNELS(64, StagedAttention)
ATTENTION_KERNELS(128, StagedAttention)
ATTENTION_KERNELS(256, StagedAttention)
#else
ATTENTION_KERNELS(64, PrefillAttention)
ATTENTION_KERNELS(128, PrefillAttention)
ATTENTION_KERNELS(256, PrefillAttention)
KERNEL(prefill_attention_narrow_512, PREFILL_ATTENTION_BUFFERS,
       PrefillAttention<512, kAttentionRows>)
#endif
ATTENTION_KERNELS(512, PrefillAttention)
KERNEL(rope_and_write_kv_256, ROPE_BUFFERS, RopeAndWriteKv<256>)
KERNEL(rope_and_write_kv_512, ROPE_BUFFERS, RopeAndWriteKv<512>)
KERNEL(mrope_and_write_kv_256, MROPE_BUFFERS, MropeAndWriteKv<256>)
KERNEL(mrope_and_write_kv_512, MROPE_BUFFERS, MropeAndWriteKv<512>)
KERNEL(reduce_splits, DECODE_ATTENTION_BUFFERS, ReduceSplits)
KERNEL(merge_splits, PREFILL_ATTENTION_BUFFERS, MergeSplits)
KERNEL(expand_kv, PREFILL_ATTENTION_BUFFERS, ExpandKv)

#define SPARSE_KERNELS(dim)                                                                     \
  KERNEL(sparse_attention_##dim, SPARSE_ATTENTION_BUFFERS, SparseAttention<dim, BfloatKvBlock>) \
  KERNEL(sparse_attention_bytes_##dim, SPARSE_ATTENTION_BUFFERS, SparseAttention<dim, ByteKvBlock>)
SPARSE_KERNELS(64)
SPARSE_KERNELS(128)
SPARSE_KERNELS(256)
KERNEL(write_sparse_kv, SPARSE_WRITE_BUFFERS, WriteSparseKv)
KERNEL(score_blocks, SCORE_BUFFERS, ScoreBlocks)
KERNEL(list_blocks, LIST_BUFFERS, ListBlocks)
KERNEL(reduce_sparse, SPARSE_ATTENTION_BUFFERS, ReduceSparse)

KERNEL(convolve, CONVOLVE_BUFFERS, Convolve)
KERNEL(recur, RECUR_BUFFERS, Recur)
KERNEL(gate_heads, GATE_HEADS_BUFFERS, GateHeads)
KERNEL(step_delta_net, STEP_BUFFERS, StepDeltaNet)

#define MIX_STREAMS_KERNEL(format) \
  KERNEL(mix_streams_##format, MIX_STREAMS_BUFFERS, MixStreams<format##_unit>)
FUSED_STREAM_FORMATS(MIX_STREAMS_KERNEL)
KERNEL(enter_streams, STREAM_BUFFERS, EnterStreams)
KERNEL(activate_streams, STREAM_BUFFERS, ActivateStreams)
KERNEL(finish_streams, STREAM_BUFFERS, FinishStreams)
KERNEL(inject_streams, STREAM_BUFFERS, InjectStreams)
KERNEL(average_streams, STREAM_BUFFERS, AverageStreams)
KERNEL(gate_ngram, GATE_NGRAM_BUFFERS, GateNgram)
KERNEL(convolve_ngram, NGRAM_STATE_BUFFERS, ConvolveNgram)
KERNEL(advance_ngram, NGRAM_STATE_BUFFERS, AdvanceNgram)

KERNEL(cut_patches, CUT_PATCHES_BUFFERS, CutPatches)
KERNEL(add_patch_positions, PATCH_POSITION_BUFFERS, AddPatchPositions)
KERNEL(layer_norm, LAYER_NORM_BUFFERS, LayerNormalize)
KERNEL(biased_gelu, GELU_BUFFERS, BiasedGelu)
KERNEL(store_patch_heads, STORE_PATCH_BUFFERS, StorePatchHeads)
KERNEL(attend_patches_64, ATTEND_PATCHES_BUFFERS, AttendPatches<64, 64, kRoomyGpu != 0>)
KERNEL(attend_patches_80, ATTEND_PATCHES_BUFFERS, AttendPatches<96, 80, kRoomyGpu != 0>)

KERNEL(top_k, TOP_K_BUFFERS, TopK)
KERNEL(mix_taps, TAPS_BUFFERS, MixTaps)
