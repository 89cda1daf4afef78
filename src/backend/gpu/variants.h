// Which kernel multiplies a matrix, by phase and token count.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/gpu/device.h"
#include "backend/pass.h"

namespace tokspur {

// The entry points of kernels/matmul_variants.h. `usual` stands for a rule that picks among them.
enum class Variant : uint8_t {
  usual,
  decode8,
  decode16,
  decode32,
  serial8,
  serial16,
  prefill_narrow,
  prefill_wide,
  prefill_staged,
  prefill_direct,
  scalar1,
  scalar2,
  matrix8,
  matrix16,
  tensor16,
  packed_serial16,
  packed8,
  packed16,
  packed32,
  bulk8,  // this and the rest are Hopper's own
  warpgroup128,
  warpgroup256,
};

// In one phase, the variants that round alike give the same bytes.
enum class Rounding : uint8_t {
  unpacked,  // weights are scaled and rounded to bfloat
  // The others apply scales to sums, in a kind of Apple's matrix units each.
  simdgroup,
  tensor,
  packed,
};

struct VariantSpec {
  std::string_view name;  // the start of its kernels' names
  Rounding rounding = Rounding::unpacked;
  uint32_t simds = 0;  // of a threadgroup
  uint32_t tokens = 0;
  bool reads_sorted = false;  // activations that a dispatch before it has put in another order
};

const VariantSpec& spec_of(Variant variant);
// Such variants serve no experts.
inline bool needs_warpgroups(Variant variant) { return variant >= Variant::warpgroup128; }
std::string_view name_of(Rounding rounding);

// One matrix on one GPU.
struct MatmulShape {
  std::string name;  // the same for matrices that run alike
  uint32_t tiles = 0;
  uint32_t steps = 0;
  KernelSet kernels = KernelSet::cuda;
  uint32_t cores = 1;
  std::vector<Variant> offered;  // in the order of the enumeration
};

// What a GPU has for a format. `is_slab` tells whether SLAB_FORMATS lists it.
std::vector<Variant> variants_in(const DeviceFacts& gpu, bool is_slab);
// Those of the shape's that serve a phase.
std::vector<Variant> offered_for(const MatmulShape& shape, Phase phase);

// Token counts above the range before, and up to `most`. A phase's last range has no end.
struct TokenRange {
  Phase phase;
  uint32_t most;
};
inline constexpr std::array<TokenRange, 11> kTokenRanges = {{{Phase::decode, 1},
                                                             {Phase::decode, 2},
                                                             {Phase::decode, 4},
                                                             {Phase::decode, 8},
                                                             {Phase::decode, 16},
                                                             {Phase::decode, 32},
                                                             {Phase::prefill, 8},
                                                             {Phase::prefill, 16},
                                                             {Phase::prefill, 64},
                                                             {Phase::prefill, 256},
                                                             {Phase::prefill, 2048}}};

// The variant that suits these tokens best, as far as can be told without timing.
Variant usual_variant(const MatmulShape& shape, Rounding rounding, Phase phase, uint32_t tokens);
// That of Variant::usual.
Rounding usual_rounding(const MatmulShape& shape, Phase phase);

// A variant for each of kTokenRanges. All of a phase round alike, so that bytes never depend
// on the token count.
struct KernelConfig {
  std::array<Variant, kTokenRanges.size()> variants{};

  // Never Variant::usual.
  Variant variant_for(const MatmulShape& shape, Phase phase, uint32_t tokens) const;
  Rounding rounding(const MatmulShape& shape, Phase phase) const;

  // The variants' names, with spaces between. What is not a sound config does not parse.
  std::string text() const;
  static std::optional<KernelConfig> parse(const std::string& text, const MatmulShape& shape);
};

// Configs that between them reach all of the shape's variants at 1, 9, 17 and 65 tokens. The first
// relies on the least.
std::vector<KernelConfig> configs_to_check(const MatmulShape& shape);
inline constexpr size_t kConfigsToCheck = 2;  // at most

// How a variant's threadgroups cover a matrix.
struct Tiling {
  uint32_t tiles = 0;      // down, in one threadgroup
  uint32_t part_bits = 0;  // as in MatmulArgs
};
Tiling tiling_of(Variant variant, const MatmulShape& shape, Phase phase);

uint32_t threadgroups_for(Variant variant, const MatmulShape& shape, Phase phase, uint32_t tokens);
// With fewer, an Apple GPU's cores wait for memory.
inline constexpr uint32_t kThreadgroupsPerCore = 4;

// Seconds for one matmul of this many tokens, or infinity if it would take too long to find out.
// Throws MemoryError.
using Stopwatch = std::function<double(Variant, Phase, uint32_t tokens)>;
// Asked about each matrix as it is loaded.
using Autotuner = std::function<KernelConfig(const MatmulShape&, const Stopwatch&)>;

}  // namespace tokspur
