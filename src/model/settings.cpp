#include "model/settings.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {

void SettingsChecker::refuse(const std::string& cause) const { throw FileError(file_, cause); }

float SettingsChecker::positive(const std::string& key, std::optional<double> value) const {
  if (!value) refuse(key + " is missing");
  if (!(*value >= std::numeric_limits<float>::min() &&
        *value <= std::numeric_limits<float>::max())) {
    refuse(formatted("{} is {}, but should be a positive number", key, *value));
  }
  return static_cast<float>(*value);
}

uint32_t SettingsChecker::dimension(const std::string& key, std::optional<double> value,
                                    uint32_t limit) const {
  if (!value) refuse(key + " is missing");
  if (!(*value >= 1 && *value <= limit) || *value != std::floor(*value)) {
    refuse(formatted("{} is {}, but should be a whole number from 1 to {}", key, *value, limit));
  }
  return static_cast<uint32_t>(*value);
}

void SettingsChecker::require(const std::string& key, std::optional<double> value,
                              uint32_t supported) const {
  if (value && *value != supported) {
    refuse(formatted("{} is {}, and only {} is supported", key, *value, supported));
  }
}

void SettingsChecker::require_dense(const std::string& key, std::optional<double> experts) const {
  if (experts > 0) {
    refuse(formatted("experts are not supported in this kind of model ({} is {})", key, *experts));
  }
}

const Architecture& SettingsChecker::architecture(const std::string& key,
                                                  std::string_view Architecture::* column,
                                                  std::string_view name) const {
  static constexpr std::array<Architecture, 8> kArchitectures = {{
      {"qwen3_5", "qwen35", "qwen3_5", false, 4, 256},
      {"qwen3_5_moe", "qwen35moe", "qwen3_5", true, 2, 256},
      {"qwen3_next", "qwen3next", "qwen3_next", true, 2, 256},
      {"qwen3", "qwen3", "qwen3", false, 0, 128},
      {"qwen3_moe", "qwen3moe", "qwen3", true, 4},
      {"qwen2", "qwen2", "qwen2"},
      {"llama", "llama", "llama"},
      {"smollm3", "smollm3", "smollm3", false, 4},
  }};
  std::string names;
  for (const Architecture& known : kArchitectures) {
    if (known.*column == name) return known;
    if (!names.empty()) names += &known == &kArchitectures.back() ? " and " : ", ";
    names += known.*column;
  }
  refuse(formatted("{} {} is not supported, only {}", key, quoted_name(name), names));
}

float SettingsChecker::rope_theta(const std::string& key, std::optional<double> value,
                                  const ModelConfig& config) const {
  if (!value && config.family == "llama") return 10000;
  const float theta = positive(key, value);
  if (theta <= 1) refuse(formatted("{} is {}, but should be more than 1", key, theta));
  return theta;
}

void SettingsChecker::complete(ModelConfig& config, float theta) const {
  const AttentionShape& shape = config.attention;
  if (config.hidden % 32 != 0 || config.feed_forward % 32 != 0) {
    refuse(formatted("the hidden and feed-forward widths, {} and {}, must be multiples of 32",
                     config.hidden, config.feed_forward));
  }
  if (config.experts.width % 32 != 0) {
    refuse(formatted("the experts' width, {}, must be a multiple of 32", config.experts.width));
  }
  if (config.experts.used > config.experts.count) {
    refuse(formatted("a token cannot use {} of {} experts", config.experts.used,
                     config.experts.count));
  }
  if (shape.head_dim != 64 && shape.head_dim != 128 && shape.head_dim != 256) {
    refuse(formatted("attention heads of size {} are not supported, only 64, 128 and 256",
                     shape.head_dim));
  }
  if (shape.rotary_dim == 0 || shape.rotary_dim % 2 != 0 || shape.rotary_dim > shape.head_dim) {
    refuse(formatted("{} of a head's {} dimensions cannot rotate in pairs", shape.rotary_dim,
                     shape.head_dim));
  }
  if (shape.query_heads % shape.kv_heads != 0) {
    refuse(formatted("{} query heads cannot share {} KV heads evenly", shape.query_heads,
                     shape.kv_heads));
  }
  if (config.is_recurrent() && config.delta_net.value_heads % config.delta_net.key_heads != 0) {
    refuse(formatted("{} value heads cannot share {} key heads evenly",
                     config.delta_net.value_heads, config.delta_net.key_heads));
  }
  // In float32 at each step, as the models were trained.
  for (uint32_t i = 0; i < shape.rotary_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(shape.rotary_dim);
    config.inv_freq.push_back(1 / std::pow(theta, exponent));
  }
}

std::vector<MixerKind> interleaved_mixers(uint32_t layers, uint32_t interval) {
  std::vector<MixerKind> mixers(layers, MixerKind::delta_net);
  for (uint32_t i = interval - 1; i < layers; i += interval) mixers[i] = MixerKind::attention;
  return mixers;
}

std::vector<uint32_t> interleaved_nope_layers(size_t layers, uint32_t interval) {
  std::vector<uint32_t> chosen;
  for (uint32_t i = interval - 1; i < layers; i += interval) chosen.push_back(i);
  return chosen;
}

void add_stop_token(Settings& settings, int64_t id) {
  std::vector<Token>& tokens = settings.hints.stop_tokens;
  if (id >= 0 && id < settings.config.vocabulary &&
      std::find(tokens.begin(), tokens.end(), id) == tokens.end()) {
    tokens.push_back(static_cast<Token>(id));
  }
}

}  // namespace tokspur
