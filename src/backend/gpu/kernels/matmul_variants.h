// The entry points that read weights, named VARIANT_FORMAT. variants.cpp describes the same
// variants to the host. An Apple GPU gets only those that fit its budgets.
#pragma once

#define MATMUL(name, ...) KERNEL(name, MATMUL_BUFFERS, __VA_ARGS__)

// Wider codes keep as many bytes in flight with fewer steps. Those and tables also need more
// registers to unpack.
#define DECODE_KERNELS(name, bits, factors, table)                                            \
  MATMUL(decode8_##name,                                                                      \
         DecodeMatmul<name##_unit, 8, 1, DECODE_AHEAD(bits + table), kDecodeSimds>)           \
  MATMUL(decode16_##name, DecodeMatmul<name##_unit, 16, 1, (bits < 6 ? 2 : 1), kDecodeSimds>) \
  MATMUL(decode32_##name, DecodeMatmul<name##_unit, 32, kDecode32Tiles, 1, kDecodeSimds>)

#define FORMAT_KERNELS(name, bits, factors, table)                                 \
  typedef Unit<bits, factors, table> name##_unit;                                  \
  KERNEL(embed_##name, EMBED_BUFFERS, Embed<name##_unit>)                          \
  MATMUL(serial8_##name, DecodeMatmul<name##_unit, 8, 1, SERIAL_AHEAD(bits), 1>)   \
  MATMUL(serial16_##name, DecodeMatmul<name##_unit, 16, 1, SERIAL_AHEAD(bits), 1>) \
  PREFILL_KERNELS(name)

#ifdef __CUDACC__
enum { kDecode32Tiles = 2 };
#define DECODE_AHEAD(bits) (bits < 5 ? 3 : 2)
#define SERIAL_AHEAD(bits) (bits < 8 ? 4 : bits < 32 ? 2 : 1)
#define PREFILL_KERNELS(name)                                                    \
  MATMUL(prefill_narrow_##name, PrefillMatmul<name##_unit, 1, kPrefillSimds, 2>) \
  MATMUL(prefill_wide_##name, PrefillMatmul<name##_unit, 2, kPrefillSimds, 2>)   \
  MATMUL(bulk8_##name, BulkMatmul<name##_unit>)                                  \
  MATMUL(warpgroup128_##name, WarpgroupMatmul<name##_unit, kWarpgroupTokens>)    \
  MATMUL(warpgroup256_##name, WarpgroupMatmul<name##_unit, 2 * kWarpgroupTokens>)
KERNEL(transpose_activations, TRANSPOSE_BUFFERS, TransposeActivations)
WEIGHT_FORMATS(FORMAT_KERNELS)
WEIGHT_FORMATS(DECODE_KERNELS)
#else
enum { kDecode32Tiles = 1 };
#define DECODE_AHEAD(bits) SERIAL_AHEAD(bits)
#define SERIAL_AHEAD(bits) (bits < 5 ? 3 : bits < 16 ? 2 : 1)
#define PREFILL_KERNELS(name) \
  MATMUL(prefill_direct_##name, PrefillMatmul<name##_unit, 1, kPrefillSimds, 0>)
WEIGHT_FORMATS(FORMAT_KERNELS)
TILE_FORMATS(DECODE_KERNELS)

// Before the M5, the matrix instructions are too slow for the cache to hold them up.
#if TENSOR_OPS > 0
#define STAGED_KERNEL(name, bits, factors, table) \
  MATMUL(prefill_staged_##name, PrefillMatmul<name##_unit, 1, kPrefillStagedSimds, 1>)
WEIGHT_FORMATS(STAGED_KERNEL)
#endif

#define SLAB_TYPE(name, factors, group, halves) typedef Slab<factors, group, halves> name##_slab;
SLAB_FORMATS(SLAB_TYPE)

#if TENSOR_OPS == 0
#define SLAB_KERNELS(name, factors, group, halves)                           \
  MATMUL(scalar1_##name, SlabMatmul<ScalarCore<name##_slab, 1>, kSlabSimds>) \
  MATMUL(scalar2_##name, SlabMatmul<ScalarCore<name##_slab, 2>, kSlabSimds>) \
  MATMUL(matrix8_##name, SlabMatmul<MatrixCore<name##_slab, 8>, kSlabSimds>) \
  MATMUL(matrix16_##name, SlabMatmul<MatrixCore<name##_slab, 16>, kSlabSimds>)
#else
#define SLAB_KERNELS(name, factors, group, halves) \
  MATMUL(tensor16_##name, SlabMatmul<TensorCore<name##_slab>, kSlabSimds>)
#endif
SLAB_FORMATS(SLAB_KERNELS)

#if TENSOR_OPS == 2
#define PACKED_KERNELS(name, factors, group, halves)                           \
  MATMUL(packed8_##name, SlabMatmul<FewPackedCore<name##_slab>, kSlabSimds>)   \
  MATMUL(packed16_##name, SlabMatmul<PackedCore<name##_slab, 16>, kSlabSimds>) \
  MATMUL(packed32_##name, SlabMatmul<PackedCore<name##_slab, 32>, kSlabSimds>) \
  MATMUL(packed_serial16_##name, SlabMatmul<PackedCore<name##_slab, 16>, 1>)
SLAB_FORMATS(PACKED_KERNELS)
#endif

#if TENSOR_OPS != 1
KERNEL(sort_activations_32, SORT_BUFFERS, SortActivations<32>)
KERNEL(sort_activations_64, SORT_BUFFERS, SortActivations<64>)
#endif
#endif
