#include "sampling/recommended.h"

#include <cmath>

namespace tokspur {
namespace {

SamplingPreset preset_for(const SamplingPresets& presets, ReplyMode mode) {
  if (!mode.thinking) return mode.xml_calls ? presets.coder.value_or(presets.plain) : presets.plain;
  const SamplingPreset thinking = presets.thinking.value_or(presets.plain);
  return mode.has_efforts ? presets.with_efforts.value_or(thinking) : thinking;
}

Sampling sampling_of(const SamplingPreset& preset) {
  return {.repetition_penalty = preset.repetition_penalty,
          .presence_penalty = preset.presence_penalty,
          .temperature = preset.temperature,
          .top_k = preset.top_k,
          .top_p = preset.top_p};
}

bool holds_preset(const GenerationHints& hints, const std::optional<SamplingPreset>& preset) {
  const auto is_near = [](std::optional<double> hint, double value) {
    return hint && std::abs(*hint - value) < 1e-6;  // presets and GGUF files hold float32
  };
  return preset && is_near(hints.temperature, preset->temperature) &&
         is_near(hints.top_p, preset->top_p) &&
         hints.top_k.value_or(preset->top_k) == preset->top_k && hints.min_p.value_or(0) == 0;
}

// A value out of range, such as a top_k of -1, is how files say "off".
template <class T>
void take_hint(T& setting, std::optional<double> hint, double low, double high) {
  if (hint && *hint >= low && *hint <= high) setting = static_cast<T>(*hint);
}

}  // namespace

Sampling recommended_sampling(const GenerationHints& hints, const SamplingPresets& presets,
                              ReplyMode mode) {
  // The files have room for one preset, though the family may have one for each mode.
  const bool for_thinking =
      holds_preset(hints, presets.thinking) || holds_preset(hints, presets.with_efforts);
  const bool for_plain = presets.thinking && holds_preset(hints, presets.plain);
  const SamplingPreset preset = preset_for(presets, mode);
  Sampling sampling = sampling_of(preset);
  if (mode.thinking ? for_plain : for_thinking) return sampling;
  if (for_plain) {
    if (!holds_preset(hints, preset)) sampling = sampling_of(presets.plain);
  } else if (!for_thinking && (hints.temperature || hints.top_p || hints.top_k || hints.min_p)) {
    // Any other recommendation was tuned as a whole, so it is not mixed with the family's.
    sampling = {};
    take_hint(sampling.temperature, hints.temperature, 0, 100);
    take_hint(sampling.top_p, hints.top_p, 0, 1);
    take_hint(sampling.top_k, hints.top_k, 0, 1e9);
    take_hint(sampling.min_p, hints.min_p, 0, 1);
  }
  take_hint(sampling.repetition_penalty, hints.repetition_penalty, 0.01, 100);
  take_hint(sampling.presence_penalty, hints.presence_penalty, -2, 2);
  return sampling;
}

}  // namespace tokspur
