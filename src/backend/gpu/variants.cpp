#include "backend/gpu/variants.h"

#include <algorithm>
#include <limits>
#include <sstream>

#include "backend/gpu/kernels/params.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

// A rival must take less than this share of the time, so that noise does not decide.
constexpr double kClearlyFaster = 0.96;

Variant planned_variant(const KernelConfig& plan, Phase phase, uint32_t tokens) {
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    if (kTokenRanges[i].phase == phase && tokens <= kTokenRanges[i].most) return plan.variants[i];
  }
  return phase == Phase::decode && plan.is_packed() ? Variant::packed4 : Variant::usual;
}

Variant usual_variant(Phase phase, uint32_t tokens, uint32_t tiles, uint32_t cores) {
  if (phase == Phase::decode) {
    if (tokens <= 8) return Variant::decode8;
    return tokens <= 16 ? Variant::decode16 : Variant::decode32;
  }
  // Measured on an H100: with fewer than two wide threadgroups for each core, narrow ones win.
  const uint32_t wide = divide_up(tiles, kPrefillSimds * kPrefillWideTiles);
  return divide_up(tokens, kActivationTokens) * wide >= 2 * cores ? Variant::prefill_wide
                                                                  : Variant::prefill_narrow;
}

Grid grid_for(Variant variant, uint32_t tokens, uint32_t tiles) {
  const auto decode = [&](uint32_t tiles_each, uint32_t tokens_each) {
    return Grid{32 * kDecodeSimds, divide_up(tiles, tiles_each) * divide_up(tokens, tokens_each)};
  };
  const auto prefill = [&](uint32_t tiles_each) {
    return Grid{32 * kPrefillSimds, divide_up(tokens, kActivationTokens),
                divide_up(tiles, kPrefillSimds * tiles_each), true};
  };
  switch (variant) {
    case Variant::decode32:
      return decode(2, 32);
    case Variant::packed2:
      return decode(2, 8);
    case Variant::packed4:
      return decode(4, 8);
    case Variant::prefill_narrow:
      return prefill(1);
    case Variant::prefill_wide:
      return prefill(kPrefillWideTiles);
    default:
      return decode(1, 16);
  }
}

struct TimedVariant {
  Variant variant = Variant::usual;
  double seconds = 0;
};

// The candidates take turns, since a GPU's clock rises as it works.
TimedVariant fastest_in(TokenRange range, bool packed, const Stopwatch& stopwatch) {
  std::vector<TimedVariant> timed;
  for (const Variant variant : candidates_for(range, packed))
    timed.push_back({variant, std::numeric_limits<double>::infinity()});
  for (int round = 0; round < 3; ++round) {
    for (TimedVariant& next : timed)
      next.seconds = std::min(next.seconds, stopwatch(next.variant, range));
  }
  const TimedVariant best = *std::min_element(timed.begin(), timed.end(),
                                              [](auto a, auto b) { return a.seconds < b.seconds; });
  return best.seconds < kClearlyFaster * timed[0].seconds ? best : timed[0];
}

// Returns what a decode step then costs. Most steps have few tokens.
double plan_decode(KernelConfig& plan, bool packed, const Stopwatch& stopwatch) {
  const TimedVariant few = fastest_in(kTokenRanges[0], packed, stopwatch);
  const TimedVariant more = fastest_in(kTokenRanges[1], packed, stopwatch);
  plan.variants[0] = few.variant;
  plan.variants[1] = more.variant;
  return 0.75 * few.seconds + 0.25 * more.seconds;
}

}  // namespace

std::string_view name_of(Variant variant) {
  constexpr std::array<std::string_view, 8> kNames = {"usual",          "decode8",     "decode16",
                                                      "decode32",       "packed2",     "packed4",
                                                      "prefill_narrow", "prefill_wide"};
  return kNames[static_cast<size_t>(variant)];
}

std::vector<Variant> candidates_for(TokenRange range, bool packed) {
  using enum Variant;
  if (range.phase == Phase::prefill) return {usual, prefill_narrow, prefill_wide};
  if (packed) return {packed4, packed2};
  if (range.most <= 8) return {usual, decode16, decode32};
  return {usual, decode32};
}

bool KernelConfig::is_packed() const {
  return variants[0] == Variant::packed2 || variants[0] == Variant::packed4;
}

std::string KernelConfig::text() const {
  std::string names;
  for (const Variant variant : variants) names.append(names.empty() ? "" : " ") += name_of(variant);
  return names;
}

std::optional<KernelConfig> KernelConfig::parse(const std::string& text, bool may_be_packed) {
  const bool packed = may_be_packed && text.starts_with("packed");
  std::istringstream names(text);
  KernelConfig plan;
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    std::string name;
    names >> name;
    const std::vector<Variant> candidates = candidates_for(kTokenRanges[i], packed);
    const auto found = std::find_if(candidates.begin(), candidates.end(),
                                    [&](Variant variant) { return name_of(variant) == name; });
    if (found == candidates.end()) return std::nullopt;
    plan.variants[i] = *found;
  }
  return plan;
}

MatmulLaunch launch_for(const KernelConfig& plan, Phase phase, uint32_t tokens, uint32_t tiles,
                        uint32_t cores) {
  TOKSPUR_ASSERT(phase == Phase::prefill || tokens <= kMaxDecodeRows);
  Variant variant = planned_variant(plan, phase, tokens);
  if (variant == Variant::usual) variant = usual_variant(phase, tokens, tiles, cores);
  return {std::string(name_of(variant)) + "_", grid_for(variant, tokens, tiles)};
}

KernelConfig fastest_config(const MatmulShape& shape, const Stopwatch& stopwatch) {
  KernelConfig plan;
  const double unpacked = plan_decode(plan, false, stopwatch);
  if (KernelConfig packed;
      shape.may_be_packed && plan_decode(packed, true, stopwatch) < kClearlyFaster * unpacked) {
    plan = packed;
  }
  for (size_t i = 0; i < kTokenRanges.size(); ++i) {
    if (kTokenRanges[i].phase != Phase::prefill) continue;
    const TimedVariant best = fastest_in(kTokenRanges[i], false, stopwatch);
    plan.variants[i] = best.variant;
    // Work that takes this long fills the GPU already, and more of it would delay the start.
    if (best.seconds > 0.005) break;
  }
  return plan;
}

}  // namespace tokspur
