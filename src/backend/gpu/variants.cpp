#include "backend/gpu/variants.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "backend/gpu/kernels/params.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

constexpr std::array<VariantSpec, 22> kVariantSpecs = {{
    {"usual"},
    {"decode8", Rounding::unpacked, kDecodeSimds, 8},
    {"decode16", Rounding::unpacked, kDecodeSimds, 16},
    {"decode32", Rounding::unpacked, kDecodeSimds, 32},
    {"serial8", Rounding::unpacked, 1, 8},
    {"serial16", Rounding::unpacked, 1, 16},
    {"prefill_narrow", Rounding::unpacked, kPrefillSimds, kActivationTokens},
    {"prefill_wide", Rounding::unpacked, kPrefillSimds, kActivationTokens},
    {"prefill_staged", Rounding::unpacked, kPrefillStagedSimds, kActivationTokens},
    {"prefill_direct", Rounding::unpacked, kPrefillSimds, kActivationTokens},
    {"scalar1", Rounding::simdgroup, kSlabSimds, 1},
    {"scalar2", Rounding::simdgroup, kSlabSimds, 2},
    {"matrix8", Rounding::simdgroup, kSlabSimds, 8, true},
    {"matrix16", Rounding::simdgroup, kSlabSimds, 16, true},
    {"tensor16", Rounding::tensor, kSlabSimds, 16},
    {"packed_serial16", Rounding::packed, 1, 16, true},
    {"packed8", Rounding::packed, kSlabSimds, 8},
    {"packed16", Rounding::packed, kSlabSimds, 16, true},
    {"packed32", Rounding::packed, kSlabSimds, 32, true},
    {"bulk8", Rounding::unpacked, kDecodeSimds, 8},
    {"warpgroup128", Rounding::unpacked, kWarpgroupSimds, kWarpgroupTokens, true},
    {"warpgroup256", Rounding::unpacked, 2 * kWarpgroupSimds, 2 * kWarpgroupTokens, true},
}};
static_assert(kVariantSpecs.size() == static_cast<size_t>(Variant::warpgroup256) + 1);

bool serves(Variant variant, Phase phase) {
  using enum Variant;
  if (variant == packed16 || variant == packed32) return true;
  const bool prefills = (variant >= serial8 && variant <= prefill_direct) ||
                        variant == packed_serial16 || needs_warpgroups(variant);
  return prefills == (phase == Phase::prefill);
}

// Whether a prefill tile is neither mostly empty nor so large that cores go without.
bool suits(Variant variant, const MatmulShape& shape, uint32_t tokens) {
  if (needs_warpgroups(variant)) {
    return 2 * tokens > spec_of(variant).tokens &&
           2 * threadgroups_for(variant, shape, Phase::prefill, tokens) >= shape.cores;
  }
  // The tensor units multiply 16 tokens in any case, so a smaller tile only adds blocks there.
  const bool has_tensors = std::ranges::count(shape.offered, Variant::prefill_staged) > 0;
  const bool is_smallest = has_tensors && variant == Variant::serial16;
  if (!is_smallest && 2 * tokens <= std::min(spec_of(variant).tokens, 32U)) return false;
  // Measured on an H100: with fewer than two wide threadgroups for each core, narrow ones win.
  if (variant == Variant::prefill_narrow) return true;
  return threadgroups_for(variant, shape, Phase::prefill, tokens) >=
         (variant == Variant::prefill_wide ? 2 : kThreadgroupsPerCore) * shape.cores;
}

// With fewer rows, decode8 has all its threadgroups on the GPU at once, and spreads them better.
bool suits_bulk_copies(const MatmulShape& shape, uint32_t tokens) {
  return tokens <= 8 && shape.tiles > 3 * shape.cores;
}

// Gives the ranges of 8, 16 and more tokens one variant after the other.
void spread(KernelConfig& config, Phase phase, const std::vector<Variant>& variants) {
  size_t next = 0;
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    if (kTokenRanges[i].phase != phase) continue;
    config.variants[i] = variants[next];
    if (kTokenRanges[i].most >= 8 && next + 1 < variants.size()) ++next;
  }
}

}  // namespace

const VariantSpec& spec_of(Variant variant) { return kVariantSpecs[static_cast<size_t>(variant)]; }

std::string_view name_of(Rounding rounding) {
  constexpr std::array<std::string_view, 4> kNames = {"unpacked", "simdgroup", "tensor", "packed"};
  return kNames[static_cast<size_t>(rounding)];
}

std::vector<Variant> variants_in(const DeviceFacts& gpu, bool is_slab) {
  using enum Variant;
  const KernelSet kernels = gpu.kernels;
  std::vector<Variant> all;
  const auto add_if = [&](bool has, std::initializer_list<Variant> more) {
    if (has) all.insert(all.end(), more);
  };
  const bool is_apple = kernels != KernelSet::cuda;
  const bool has_tensors = kernels == KernelSet::tensor || kernels == KernelSet::packed;
  add_if(!is_apple || !is_slab, {decode8, decode16, decode32});
  add_if(true, {serial8, serial16});
  add_if(!is_apple, {prefill_narrow, prefill_wide});
  add_if(has_tensors, {prefill_staged});
  add_if(is_apple, {prefill_direct});
  add_if(is_slab && kernels == KernelSet::simdgroup, {scalar1, scalar2, matrix8, matrix16});
  add_if(is_slab && has_tensors, {tensor16});
  add_if(is_slab && kernels == KernelSet::packed, {packed_serial16, packed8, packed16, packed32});
  add_if(gpu.is_hopper, {bulk8, warpgroup128, warpgroup256});
  return all;
}

std::vector<Variant> offered_for(const MatmulShape& shape, Phase phase) {
  std::vector<Variant> variants = shape.offered;
  std::erase_if(variants, [&](Variant variant) { return !serves(variant, phase); });
  return variants;
}

// Decode takes the smallest tile that holds its tokens, and prefill the largest that suits them.
Variant usual_variant(const MatmulShape& shape, Rounding rounding, Phase phase, uint32_t tokens) {
  Variant chosen = Variant::usual;
  for (const Variant next : shape.offered) {
    if (spec_of(next).rounding != rounding || !serves(next, phase)) continue;
    if (next == Variant::bulk8 && suits_bulk_copies(shape, tokens)) return next;
    if (next == Variant::bulk8 && chosen != Variant::usual) continue;
    if (chosen == Variant::usual ||
        (phase == Phase::decode ? spec_of(chosen).tokens < tokens : suits(next, shape, tokens))) {
      chosen = next;
    }
  }
  TOKSPUR_ASSERT(chosen != Variant::usual);
  return chosen;
}

// Decode takes the newest units. Packed prefill needs more memory, so it must win a timing first.
Rounding usual_rounding(const MatmulShape& shape, Phase phase) {
  const auto fits = [&](Variant variant) { return serves(variant, phase); };
  const std::vector<Variant>& all = shape.offered;
  TOKSPUR_ASSERT(std::any_of(all.begin(), all.end(), fits));
  return spec_of(phase == Phase::decode ? *std::find_if(all.rbegin(), all.rend(), fits)
                                        : *std::find_if(all.begin(), all.end(), fits))
      .rounding;
}

Variant KernelConfig::variant_for(const MatmulShape& shape, Phase phase, uint32_t tokens) const {
  Variant variant = Variant::usual;
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    if (kTokenRanges[i].phase != phase) continue;
    variant = variants[i];
    if (tokens <= kTokenRanges[i].most) break;
  }
  // One range has both tiles' sizes, and is timed at the larger.
  if (variant == Variant::warpgroup256 && tokens > kActivationTokens &&
      tokens <= kWarpgroupTokens && std::ranges::count(shape.offered, Variant::warpgroup128) > 0) {
    return Variant::warpgroup128;
  }
  if (variant != Variant::usual) return variant;
  return usual_variant(shape, usual_rounding(shape, phase), phase, tokens);
}

Rounding KernelConfig::rounding(const MatmulShape& shape, Phase phase) const {
  return spec_of(variant_for(shape, phase, 1)).rounding;
}

std::string KernelConfig::text() const {
  std::string names;
  for (const Variant variant : variants)
    names.append(names.empty() ? "" : " ") += spec_of(variant).name;
  return names;
}

std::optional<KernelConfig> KernelConfig::parse(const std::string& text, const MatmulShape& shape) {
  std::istringstream names(text);
  KernelConfig config;
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    const auto [phase, most] = kTokenRanges[i];
    std::string name;
    names >> name;
    std::vector<Variant> allowed = offered_for(shape, phase);
    allowed.push_back(Variant::usual);
    const auto found = std::find_if(allowed.begin(), allowed.end(),
                                    [&](Variant variant) { return spec_of(variant).name == name; });
    if (found == allowed.end()) return std::nullopt;
    config.variants[i] = *found;
    if (spec_of(config.variant_for(shape, phase, most)).rounding != config.rounding(shape, phase))
      return std::nullopt;
  }
  return config;
}

std::vector<KernelConfig> configs_to_check(const MatmulShape& shape) {
  using enum Variant;
  std::vector<KernelConfig> configs(1);
  for (const Phase phase : {Phase::decode, Phase::prefill}) {
    std::vector<Variant> plain;
    std::vector<Variant> bold;
    for (const Variant variant : offered_for(shape, phase)) {
      const bool is_bold = variant == scalar1 || variant == scalar2 ||
                           spec_of(variant).rounding == Rounding::packed || variant >= bulk8;
      // Hopper's own kernels must give the bytes of the others.
      if (needs_warpgroups(variant) && bold.empty() && !plain.empty()) bold.push_back(plain[0]);
      (is_bold ? bold : plain).push_back(variant);
      // The scalar kernels must give a matrix kernel's bytes.
      if (variant == matrix16 && !bold.empty()) bold.push_back(variant);
      if (variant == bulk8 && !plain.empty()) bold.push_back(plain.back());
    }
    if (!bold.empty() && configs.size() == 1) configs.push_back(configs[0]);
    spread(configs[0], phase, plain.empty() ? bold : plain);
    if (configs.size() > 1) spread(configs[1], phase, bold.empty() ? plain : bold);
  }
  return configs;
}

Tiling tiling_of(Variant variant, const MatmulShape& shape, Phase phase) {
  const VariantSpec& spec = spec_of(variant);
  if (spec.rounding != Rounding::unpacked) {
    // Decode has too few rows of slabs to fill a GPU. Each part keeps two steps or more.
    const uint32_t parts = phase == Phase::decode ? std::clamp(shape.steps / 2, 1U, spec.simds) : 1;
    const auto part_bits = static_cast<uint32_t>(std::bit_width(parts) - 1);
    return {2 * spec.simds >> part_bits, part_bits};
  }
  if (spec.tokens >= kActivationTokens)
    return {spec.simds * (variant == Variant::prefill_wide ? 2 : 1)};
  if (variant == Variant::bulk8) return {2};
  return {variant == Variant::decode32 && shape.kernels == KernelSet::cuda ? 2U : 1U};
}

uint32_t threadgroups_for(Variant variant, const MatmulShape& shape, Phase phase, uint32_t tokens) {
  return divide_up(shape.tiles, tiling_of(variant, shape, phase).tiles) *
         divide_up(tokens, spec_of(variant).tokens);
}

}  // namespace tokspur
