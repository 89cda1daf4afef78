#include "decode/recommended.h"

namespace tokspur {
namespace {

Sampling family_sampling(std::string_view family, ReplyMode mode) {
  if (!family.starts_with("qwen")) return {.temperature = 0.7F, .top_p = 0.9F};
  if (mode.thinking) {
    return {.temperature = mode.has_efforts ? 1.0F : 0.6F, .top_k = 20, .top_p = 0.95F};
  }
  return {.repetition_penalty = family == "qwen2" ? 1.05F : 1.0F,
          .presence_penalty = family == "qwen3_5" ? 1.5F : 0.0F,
          .temperature = 0.7F,
          .top_k = 20,
          .top_p = 0.8F};
}

}  // namespace

Sampling recommended_sampling(const GenerationHints& hints, std::string_view family,
                              ReplyMode mode) {
  // A recommendation is tuned as a whole, so the files' is not mixed with the family's.
  const bool files_say = hints.temperature || hints.top_p || hints.top_k || hints.min_p;
  Sampling sampling = files_say ? Sampling{} : family_sampling(family, mode);
  // A value out of range, such as a top_k of -1, is how files say "off".
  const auto take = []<class T>(T& setting, std::optional<double> hint, double low, double high) {
    if (hint && *hint >= low && *hint <= high) setting = static_cast<T>(*hint);
  };
  take(sampling.temperature, hints.temperature, 0, 100);
  take(sampling.top_p, hints.top_p, 0, 1);
  take(sampling.top_k, hints.top_k, 0, 1e9);
  take(sampling.min_p, hints.min_p, 0, 1);
  take(sampling.repetition_penalty, hints.repetition_penalty, 0.01, 100);
  take(sampling.presence_penalty, hints.presence_penalty, -2, 2);
  return sampling;
}

}  // namespace tokspur
