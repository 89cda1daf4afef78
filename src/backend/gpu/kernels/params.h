// What the kernels and the host agree on: memory layouts, argument blocks and launch geometry.
// Both compile this file, so it holds only enumerations and structs of 32-bit scalars.
#pragma once

// Weights lie in tiles of 16 rows by 128 columns, a row of tiles after the other. A tile has 64
// units of 32 columns, numbered 4 * row + column / 32, and a lane unpacks a unit by itself.
// A tile stores its planes of codes, then its group factors, then its block factors.
//
// Plain 4-bit formats store two tiles, one above the other, as a slab: the codes of all 32 rows,
// then the factors as [tile][group][row].
enum { kTileRows = 16, kTileColumns = 128, kUnitColumns = 32, kTileUnits = 64, kSlabRows = 32 };

// How a unit's scale and offset are stored.
enum Factors {
  kNoFactors,      // the codes are floats
  kScalePer32,     // a half
  kAffine,         // a 16-bit scale and offset, for each unit or for each two
  kNestedAffine,   // byte multiples of the row's half scale and half offset
  kNestedScales,   // signed byte multiples of the row's half scale, one for each 16 columns
  kNestedNibbles,  // like kNestedAffine, with nibbles for each 16 columns
  kFloatCodes,     // FP4 and FP8, as float_weights.h says
  kGridPoints,     // as grid_weights.h says
};

// X(name, bits of a code, factors, whether codes stand for the entries of a table)
#define WEIGHT_FORMATS(X)                       \
  TILE_FORMATS(X) X(scaled4, 4, kScalePer32, 0) \
  X(affine4, 4, kAffine, 0)
// Those that matmul_slab.h does not multiply.
#define TILE_FORMATS(X)                \
  X(float32, 32, kNoFactors, 0)        \
  X(float16, 16, kNoFactors, 0)        \
  X(scaled8, 8, kScalePer32, 0)        \
  X(affine3, 3, kAffine, 0)            \
  X(affine5, 5, kAffine, 0)            \
  X(affine6, 6, kAffine, 0)            \
  X(affine8, 8, kAffine, 0)            \
  X(nested3, 3, kNestedScales, 0)      \
  X(nested4, 4, kNestedAffine, 0)      \
  X(nested5, 5, kNestedAffine, 0)      \
  X(nested6, 6, kNestedScales, 0)      \
  X(scaled_table, 4, kScalePer32, 1)   \
  X(nested_table, 4, kNestedScales, 1) \
  X(affine2, 2, kAffine, 0)            \
  X(nested2, 2, kNestedNibbles, 0)     \
  X(fp4, 4, kFloatCodes, 0)            \
  X(fp8, 8, kFloatCodes, 0)            \
  X(grid2, 2, kGridPoints, 0)          \
  X(grid3, 3, kGridPoints, 0)

// The other two, as matmul_slab.h tells them apart.
// X(name, factors, the columns that share them, whether they are half and not bfloat)
#define SLAB_FORMATS(X)          \
  X(scaled4, kScalePer32, 32, 1) \
  X(affine4_b32, kAffine, 32, 0) \
  X(affine4_h32, kAffine, 32, 1) \
  X(affine4_b64, kAffine, 64, 0) \
  X(affine4_h64, kAffine, 64, 1)

// Byte offsets within a tile or slab. One that is *extended* has extension_bytes more at its end,
// where its last factors go on: affine ones do so if each unit has its own.
template <int BITS, int FACTORS>
struct TileLayout {
  enum {
    rows = BITS == 4 && (FACTORS == kScalePer32 || FACTORS == kAffine) ? kSlabRows : kTileRows,
    group_bytes = FACTORS == kNoFactors ? 0 : 8,  // of one row
    block_bytes =
        FACTORS == kNestedAffine || FACTORS == kNestedScales || FACTORS == kNestedNibbles ? 4 : 0,
    groups_at = rows * (kTileColumns / 8) * BITS,
    blocks_at = groups_at + rows * group_bytes,
    bytes = blocks_at + rows * block_bytes,
    extension_bytes = rows * group_bytes,
  };
};

template <int BITS>
struct TileLayout<BITS, kFloatCodes> {
  enum {
    rows = kTileRows,
    groups_at = rows * (kTileColumns / 8) * BITS,
    blocks_at = groups_at + (BITS == 4 ? rows * 8 : 0),
    bytes = blocks_at,
    extension_bytes = rows * 4,
  };
};

template <int BITS>
struct TileLayout<BITS, kGridPoints> {
  enum {
    rows = kTileRows,
    blocks_at = rows * (kTileColumns / 8) * BITS,
    groups_at = blocks_at + rows * 2,
    bytes = groups_at + rows * 2,
    extension_bytes = rows * 6,
  };
};

// A half with the lower three bits of an FP4 code from its bit 9 on is the code's value over this.
enum { kFp4PerHalf = 1 << 14 };

// A table of 16 values, in the forms that different GPUs look up fastest.
struct Levels {
  uint32_t bfloats[16];
  uint32_t low_bytes[4], high_bytes[4];  // of those bfloats
};

// The points of a grid, with a byte for each magnitude. They follow the matrix's tiles.
struct GridArgs {
  uint32_t address[2];  // on the device, with the lower half first
  float unit;
};

// What differs between matrices of one format. Each choice here saves a set of kernels.
struct WeightArgs {
  uint32_t steps;     // tiles across
  uint32_t halves;    // whether 16-bit weights and affine factors are half, not bfloat
  uint32_t extended;  // as in TileLayout
  union {
    Levels levels;
    GridArgs grid;
  };
};

// The input of a matmul is as in activations.h: bfloat rows, padded to whole tiles of
// columns and to this many tokens.
enum { kActivationTokens = 64 };

// What a matmul does with its results.
enum MatmulOutcome {
  kStore,        // out = result
  kStoreBiased,  // out = result + bias
  kAdd,          // out += result
  kAddForNorm,   // the same, and leaves `out` to a deferred norm whose weight is `bias`
  kGateAndUp,    // hidden = activation(a tile's first 8 rows) * its last 8
  kUpAfterGate,  // hidden = activation(out) * result
};

// Tokens that one expert multiplies. They stand at `input` in the gate's activations, and at
// `place` from there on.
struct Block {
  uint32_t expert, tokens, input, place;
};

// Which tokens a threadgroup takes, if a table of blocks says so.
enum Routing { kUnrouted, kBlockInputs, kBlockPlaces };

// Of activations that still lack their norm's factor, as deferred_norm.h describes.
struct DeferredNormArgs {
  uint32_t quads;  // of squares for each token, or 0 if the activations lack nothing
  float columns, epsilon;
};

struct MatmulArgs {
  WeightArgs weights;
  DeferredNormArgs norm;
  uint32_t tiles;  // down the matrix, or down one expert
  uint32_t rows;   // of results, likewise
  uint32_t tokens;
  uint32_t outcome;
  uint32_t out_stride;
  uint32_t aligned;       // whether every row of `out` starts at a multiple of 16 bytes
  uint32_t hidden_steps;  // tiles across the activations `hidden`
  uint32_t gelu;          // whether that is the activation, and not silu
  uint32_t routing;
  uint32_t experts;        // the one after the last is the shared expert
  uint32_t first_y;        // added to group_y, where a matmul takes several dispatches
  uint32_t part_bits;      // matmul_slab.h sums a row in 2^part_bits interleaved parts
  uint32_t sorted_tokens;  // that sorted or transposed activations have room for
};

enum {
  // DecodeMatmul sums in this many interleaved parts, whatever its token count.
  kDecodeSimds = 8,
  kPrefillSimds = 4,
  kPrefillStagedSimds = 8,
  kSlabSimds = 8,
  kWarpgroupSimds = 4,
  kWarpgroupTokens = 128,
  kWarpgroupStages = 3,
  kSortThreads = 128,
  kSortTokens = 32,
};

// The steps of weights that a simdgroup of BulkMatmul has on their way. Any more would take their
// room from the L1 cache, which the activations need.
#define BULK_DEPTH(bits) ((bits) <= 6 ? 2 : 1)

struct PeakArgs {
  uint32_t rounds;
};
enum { kPeakThreads = 128, kPeakSums = 4 };

struct RoutingArgs {
  uint32_t tokens;
  uint32_t experts, used;
  uint32_t slots;  // of a token: `used`, and one more for a shared expert
  uint32_t columns;
  uint32_t ungrouped;     // whether each slot is a block by itself
  uint32_t block_tokens;  // if not, the most that a block holds
  uint32_t shared_place;  // of the first token's shared expert; the others follow
  uint32_t router_rows;   // `experts`, and one more if the shared expert has a gate
  uint32_t sigmoid_scores;
  uint32_t has_scales;
  uint32_t square_quads;  // as in DeferredNormArgs, of the input
  uint32_t for_norm;      // whether the result is left to a deferred norm
};
enum { kMaxExperts = 512, kChoiceSimds = 4, kGroupingThreads = 256, kMixThreads = 64 };

struct RescaleArgs {
  uint32_t width;
  float factor, cap;
};
enum { kRescaleThreads = 256 };

struct EmbedArgs {
  WeightArgs weights;
  uint32_t columns;
};
enum { kEmbedThreads = 64 };

struct NormArgs {
  uint32_t columns, steps;
  float epsilon;
  // For normalize_any alone.
  uint32_t plain;       // whether x passes unchanged
  uint32_t out_stride;  // of float rows, which take the activations' place; or 0
  uint32_t adds;        // whether it adds to those rows
};
enum { kNormThreads = 256 };

struct TopKArgs {
  uint32_t width, stretches;  // of a row
  uint32_t count;             // to choose from each stretch
  uint32_t listed;            // whether scores come with tokens, and not in their order
};
enum { kTopKStretch = 1024 };

struct TapArgs {
  uint32_t width, leaving;
};
enum { kTapThreads = 64, kTapChannels = 16 };

// A mixer's kernel serves several segments at once, each with arguments of its own. Its buffers
// have the rows of the whole pass.
enum { kDispatchSegments = 4 };
template <class Args>
struct Segments {
  uint32_t count;
  Args of[kDispatchSegments];  // neighbours, in the order of their rows
};

struct AttentionArgs {
  uint32_t first_row, first_page;  // the segment's, in the pass and in its page table
  uint32_t tokens, pass_tokens;
  uint32_t position;  // of the first token
  // A token sees `sliding_window` positions up to its own, none before `start`, and all up to
  // `block_last`.
  uint32_t start, sliding_window, block_last;
  uint32_t query_heads, kv_heads, head_dim;
  uint32_t group;  // query heads for each KV head
  float inverse_group;
  uint32_t rotary_dim, adjacent_pairs;
  uint32_t gated;
  uint32_t width;         // of a projected row
  uint32_t page_offset;   // in units of 16 bytes
  uint32_t block_chunks;  // of 16 bytes, in one KV head's block
  uint32_t byte_codes;    // whether keys and values are stored as bytes
  uint32_t out_steps;     // tiles across the activations that are written
  uint32_t norm_queries, norm_keys, norm_values;
  uint32_t has_sinks;
  float query_epsilon, key_epsilon, value_epsilon;
  float rope_scale;      // multiplies the dimensions that rotate
  float score_scale;     // log2(e) / sqrt(head_dim)
  uint32_t first_split;  // added to group_y, where decode attention takes several dispatches
};

enum {
  kKvPageTokens = 64,
  kKvBlockTokens = 32,
  kDecodeSplits = 64,
  kAttentionRows = 16,  // (token, query head) pairs in one simdgroup
  kAttentionDims = 64,  // of a head, in one simdgroup
  kPartialFloats = kAttentionRows * kAttentionDims + 32 * 4,  // its sums, row maxima and totals
  kStagedAttentionRows = 64,  // in a threadgroup of CUDA's own prefill kernel
  kMostAttentionRows = 64,    // in any
  kMostDispatchSplits = 128,
  kHeadSimds = 4,  // in kernels that give each head to one simdgroup
};
// In a threadgroup of the other prefill kernel, which then has at least four simdgroups.
#define PREFILL_ATTENTION_ROWS(head_dim) ((head_dim) == 64 ? 64 : 32)

// One dispatch of prefill attention, as kernels/attention_splits.h describes.
struct PrefillAttentionArgs {
  AttentionArgs attention;
  uint32_t first_group;  // of rows, counted from the last
  uint32_t parallel;     // whether each split has its own threadgroups
  uint32_t splits;
  uint32_t first_blocks[kMostDispatchSplits + 1];  // of each split, and then the end of the last
};

// As PatchRange.
struct PatchArgs {
  uint32_t grid_rows, grid_columns, first, count;
};

struct CutPatchesArgs {
  PatchArgs patches;
  float scales[3], offsets[3];
};

struct PatchPositionArgs {
  PatchArgs patches;
  uint32_t side, width;
};

struct LayerNormArgs {
  uint32_t rows, width, joined;
  uint32_t steps;  // tiles across the activations that are written
  float epsilon;
};

struct GeluArgs {
  uint32_t width, steps, exact;
};

// The layout is that of kernels/vision_attention.h.
struct PatchHeadArgs {
  PatchArgs patches;
  uint32_t heads, dim;
  uint32_t key_dims;      // of a query or a key, with its padding
  uint32_t block_chunks;  // of 16 bytes, in one head's block
  uint32_t blocks;        // of the whole image
  float score_scale;      // log2(e) / sqrt(dim)
  uint32_t first_head;    // added to group_y, where attention takes several dispatches
  uint32_t out_steps;     // tiles across the activations that are written
};

enum {
  kPatchPixels = 16,
  kPatchThreads = 192,
  kPatchRowThreads = 96,
  kLayerNormRows = 8,
  kPatchAttentionSimds = 4,
};
#define PATCH_ATTENTION_ROWS(roomy) ((roomy) ? 128 : 64)  // of a threadgroup

struct DeltaNetArgs {
  uint32_t first_row;  // the segment's, in the pass
  uint32_t tokens;
  uint32_t key_heads, value_heads, tiled_heads;
  uint32_t channels;
  uint32_t width;         // of a projected row
  uint32_t advance;       // whether the state is written back
  uint32_t out_steps;     // tiles across the activations that are written, if any are
  uint32_t sigmoid_gate;  // whether that is the output's gate, and not silu
  float epsilon;
};

enum {
  kDeltaDim = 128,
  kDeltaTaps = 4,
  kRecurrenceThreads = 64,
  kRecurrenceRows = 16,  // of a state matrix, per threadgroup
  kStepThreads = 512,
  kStepTokens = 8,  // the most that StepDeltaNet takes of a segment
};

struct SparseArgs {
  Segments<AttentionArgs> segments;
  uint32_t index_heads, index_dim, best_blocks;
  uint32_t splits;
  uint32_t has_positions;  // whether tokens rotate by a table of three axes, and not by index
  uint32_t score_stride;   // from one token's scores to the next: a multiple of 16
  // Of the queries, the keys, the index queries and the index keys.
  uint32_t normed[4];
  float epsilons[4];
};
enum { kIndexTokens = 4, kScoredTokens = 16, kListThreads = 512, kSparseStepTokens = 64 };

struct StreamArgs {
  uint32_t streams, hidden, rank;
  uint32_t pending, weighted;  // whether an output is to be added, and has weights
  uint32_t injected;           // the rows of `inject`: `streams`, or none
  uint32_t steps;              // tiles across the activations that are written
  uint32_t out_stride;         // of float rows, which take the activations' place; or 0
  float epsilon;
};
enum { kStreamThreads = 256, kMostStreams = 8, kStreamStatistics = 12 };

// MixStreams serves up to so many streams and tiles across `up`, in the formats that published
// files have for it.
enum { kFusedStreams = 4, kFusedSteps = 4 };
#define FUSED_STREAM_FORMATS(X) \
  X(float16)                    \
  X(scaled8)                    \
  X(affine8)                    \
  X(scaled4)                    \
  X(affine4)
struct MixStreamsArgs {
  StreamArgs streams;
  MatmulArgs up;
};

struct NgramArgs {
  uint32_t tokens, hidden, channels;
  uint32_t taps, dilation, history;
  float key_epsilon, query_epsilon, convolution_epsilon;
};
