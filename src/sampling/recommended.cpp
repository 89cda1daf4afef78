#include "sampling/recommended.h"

#include <cmath>

namespace tokspur {
namespace {

Sampling qwen_instruct_sampling(std::string_view family, ReplyMode mode) {
  const bool is_coder = family == "qwen3" && mode.xml_calls;
  return {.repetition_penalty = family == "qwen2" || is_coder ? 1.05F : 1.0F,
          .presence_penalty = family == "qwen3_5" ? 1.5F : 0.0F,
          .temperature = 0.7F,
          .top_k = 20,
          .top_p = 0.8F};
}

Sampling family_sampling(std::string_view family, ReplyMode mode) {
  if (family == "smollm3") return {.temperature = 0.6F, .top_p = 0.95F};
  if (!family.starts_with("qwen")) return {.temperature = 0.7F, .top_p = 0.9F};
  if (mode.thinking) {
    return {.temperature = mode.has_efforts ? 1.0F : 0.6F, .top_k = 20, .top_p = 0.95F};
  }
  if (family == "qwen3_next" && mode.xml_calls) return {.top_k = 40, .top_p = 0.95F};
  return qwen_instruct_sampling(family, mode);
}

// GGUF files store these as float32.
bool holds_qwen_preset(const GenerationHints& hints, double temperature, double top_p) {
  const auto is_near = [](std::optional<double> hint, double value) {
    return hint && std::abs(*hint - value) < 1e-6;
  };
  return is_near(hints.temperature, temperature) && is_near(hints.top_p, top_p) &&
         hints.top_k.value_or(20) == 20 && hints.min_p.value_or(0) == 0;
}

// A value out of range, such as a top_k of -1, is how files say "off".
template <class T>
void take_hint(T& setting, std::optional<double> hint, double low, double high) {
  if (hint && *hint >= low && *hint <= high) setting = static_cast<T>(*hint);
}

}  // namespace

Sampling recommended_sampling(const GenerationHints& hints, std::string_view family,
                              ReplyMode mode) {
  // The files have room for one preset, and Qwen's have one for each mode.
  const bool is_qwen = family.starts_with("qwen");
  const bool for_thinking =
      is_qwen && (holds_qwen_preset(hints, 1.0, 0.95) || holds_qwen_preset(hints, 0.6, 0.95));
  const bool for_instruct = is_qwen && holds_qwen_preset(hints, 0.7, 0.8);
  Sampling sampling = family_sampling(family, mode);
  if (mode.thinking ? for_instruct : for_thinking) return sampling;
  if (for_instruct) {
    sampling = qwen_instruct_sampling(family, mode);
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
