#include "model/settings.h"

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

FoundArchitecture SettingsChecker::architecture(std::string_view name, FileFormat format) const {
  if (const std::optional<FoundArchitecture> found = find_architecture(name, format)) return *found;
  const bool gguf = format == FileFormat::gguf;
  std::string names;
  for (const Family& family : all_families()) {
    for (const Architecture& known : family.architectures) {
      names.append(names.empty() ? "" : ", ").append(gguf ? known.gguf_name : known.model_type);
    }
  }
  refuse(formatted("{} {} is not supported, only {}", gguf ? "architecture" : "model_type",
                   quoted_name(name), names.replace(names.rfind(','), 1, " and")));
}

float SettingsChecker::rope_theta(const std::string& key, std::optional<double> value,
                                  const Family& family) const {
  if (!value && family.rope_theta) return *family.rope_theta;
  const float theta = positive(key, value);
  if (theta <= 1) refuse(formatted("{} is {}, but should be more than 1", key, theta));
  return theta;
}

void SettingsChecker::check_shapes(uint32_t hidden, const LayerSpec& layer) const {
  const AttentionShape& shape = layer.attention.shape;
  if (hidden % 32 != 0 || layer.feed_forward % 32 != 0) {
    refuse(formatted("the hidden and feed-forward widths, {} and {}, must be multiples of 32",
                     hidden, layer.feed_forward));
  }
  if (layer.experts.width % 32 != 0) {
    refuse(formatted("the experts' width, {}, must be a multiple of 32", layer.experts.width));
  }
  if (layer.experts.used > layer.experts.count) {
    refuse(
        formatted("a token cannot use {} of {} experts", layer.experts.used, layer.experts.count));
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
  if (layer.delta_net.key_heads > 0 &&
      layer.delta_net.value_heads % layer.delta_net.key_heads != 0) {
    refuse(formatted("{} value heads cannot share {} key heads evenly", layer.delta_net.value_heads,
                     layer.delta_net.key_heads));
  }
}

void interleave_delta_nets(ModelConfig& config, uint32_t interval) {
  for (size_t i = 0; i < config.layers.size(); ++i) {
    if ((i + 1) % interval != 0) config.layers[i].mixer = MixerKind::delta_net;
  }
}

void interleave_nope_layers(ModelConfig& config, uint32_t interval) {
  for (size_t i = interval - 1; i < config.layers.size(); i += interval) {
    config.layers[i].attention.rotates = false;
  }
}

void add_stop_token(Settings& settings, int64_t id) {
  std::vector<Token>& tokens = settings.hints.stop_tokens;
  if (id >= 0 && id < settings.config.vocabulary &&
      std::find(tokens.begin(), tokens.end(), id) == tokens.end()) {
    tokens.push_back(static_cast<Token>(id));
  }
}

}  // namespace tokspur
