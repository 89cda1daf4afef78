#include <cmath>

#include "base/format.h"
#include "model/rope.h"
#include "model/settings.h"

namespace tokspur {
namespace {

// The keys that follow the architecture's name.
class ArchitectureKeys : public SettingsChecker {
 public:
  ArchitectureKeys(const GgufMetadata& metadata, std::string_view architecture)
      : SettingsChecker(metadata.path()), metadata_(metadata), architecture_(architecture) {}

  std::string full(std::string_view key) const { return formatted("{}.{}", architecture_, key); }
  std::optional<double> find(std::string_view key) const { return metadata_.number(full(key)); }

  uint32_t size(std::string_view key, uint32_t limit = kMaxWidth,
                std::optional<double> fallback = {}) const {
    return dimension(full(key), find(key) ? find(key) : fallback, limit);
  }
  float factor(std::string_view key, std::optional<double> fallback = {}) const {
    return positive(full(key), find(key) ? find(key) : fallback);
  }
  void expect(std::string_view key, uint32_t supported) const {
    require(full(key), find(key), supported);
  }

 private:
  const GgufMetadata& metadata_;
  std::string_view architecture_;
};

YarnScaling gguf_yarn(const ArchitectureKeys& keys, double factor, uint32_t context) {
  keys.expect("rope.scaling.yarn_ext_factor", 1);
  keys.expect("rope.scaling.yarn_log_multiplier", 0);
  YarnScaling yarn{
      .factor = factor,
      .original_context = keys.factor("rope.scaling.original_context_length", context)};
  yarn.beta_fast = keys.factor("rope.scaling.yarn_beta_fast", yarn.beta_fast);
  yarn.beta_slow = keys.factor("rope.scaling.yarn_beta_slow", yarn.beta_slow);
  yarn.attention_factor =
      keys.factor("rope.scaling.yarn_attn_factor", yarn_attention_factor(factor));
  return yarn;
}

void scale_gguf_rope(const ArchitectureKeys& keys, const GgufMetadata& metadata, float theta,
                     uint32_t& context, Rope& rope) {
  const std::string_view type = metadata.string(keys.full("rope.scaling.type")).value_or("linear");
  const char* key = keys.find("rope.scale_linear") && !keys.find("rope.scaling.factor")
                        ? "rope.scale_linear"
                        : "rope.scaling.factor";
  const double factor = keys.find(key).value_or(0) == 0 ? 1 : keys.factor(key);
  if (type == "yarn") {
    apply_yarn_scaling(rope, context, theta, gguf_yarn(keys, factor, context));
  } else if (type == "linear") {
    apply_linear_scaling(rope, factor);
  } else if (type != "none" && factor != 1) {
    keys.refuse(formatted("rotary scaling of type {} is not supported", quoted_name(type)));
  }
  rope.scale *= keys.factor("rope.scaling.attn_factor", 1);
}

// Llama 3's scaling, which the converter stores as a tensor.
void divide_frequencies(const ArchitectureKeys& keys, const TensorStore& store, Rope& rope) {
  if (!store.contains("rope_freqs.weight")) return;
  const std::vector<float> divisors = store.values("rope_freqs.weight", rope.inv_freq.size());
  for (size_t j = 0; j < divisors.size(); ++j) {
    rope.inv_freq[j] /= keys.positive("a value of rope_freqs.weight", divisors[j]);
  }
}

AttentionShape gguf_attention(const ArchitectureKeys& keys, const ModelConfig& config) {
  AttentionShape shape;
  shape.query_heads = keys.size("attention.head_count", kMaxHeads);
  shape.kv_heads = keys.size("attention.head_count_kv", kMaxHeads, shape.query_heads);
  shape.head_dim = keys.size("attention.key_length", kMaxWidth, config.hidden / shape.query_heads);
  keys.expect("attention.value_length", shape.head_dim);
  shape.rotary_dim = keys.size("rope.dimension_count", kMaxWidth,
                               std::floor(shape.head_dim * config.family->partial_rotary_factor));
  shape.pairs = config.family->gguf_rope_pairs;
  shape.gated = config.family->gated_attention;
  return shape;
}

DeltaNetShape gguf_delta_net(const ArchitectureKeys& keys, const Family& family) {
  keys.expect("ssm.state_size", DeltaNetShape::kHeadDim);
  keys.expect("ssm.conv_kernel", DeltaNetShape::kTaps);
  const uint32_t value_heads = keys.size("ssm.time_step_rank", kMaxHeads);
  keys.expect("ssm.inner_size", value_heads * DeltaNetShape::kHeadDim);
  return {keys.size("ssm.group_count", kMaxHeads), value_heads, family.gguf_head_order};
}

void read_gguf_widths(const ArchitectureKeys& keys, const FoundArchitecture& found,
                      LayerSpec& layer) {
  if (!found.architecture.experts) {
    keys.require_dense("expert_count", keys.find("expert_count"));
    layer.feed_forward = keys.size("feed_forward_length");
    return;
  }
  layer.experts = {keys.size("expert_count", Experts::kMaxCount),
                   keys.size("expert_used_count", Experts::kMaxTopK),
                   keys.size("expert_feed_forward_length")};
  if (found.family.shared_expert) {
    layer.feed_forward = keys.size("expert_shared_feed_forward_length");
  }
}

ModelConfig gguf_config(const GgufMetadata& metadata, const TensorStore& store) {
  const std::string_view name = metadata.string("general.architecture").value_or("");
  const ArchitectureKeys keys(metadata, name);
  const FoundArchitecture found = keys.architecture(name, FileFormat::gguf);
  const Family& family = found.family;
  ModelConfig config{
      .family = &family,
      .vocabulary = keys.dimension("the embedding's row count",
                                   store.at("token_embd.weight").shape.front(), kMaxWidth),
      .context = keys.size("context_length", kMaxContext),
      .hidden = keys.size("embedding_length"),
      .epsilon = keys.factor("attention.layer_norm_rms_epsilon"),
      .tied_head = !store.contains("output.weight")};

  LayerSpec layer;  // what all layers share
  read_gguf_widths(keys, found, layer);
  layer.attention.shape = gguf_attention(keys, config);
  if (family.attention_interval > 0) layer.delta_net = gguf_delta_net(keys, family);
  const float theta =
      keys.rope_theta(keys.full("rope.freq_base"), keys.find("rope.freq_base"), family);
  keys.check_shapes(config.hidden, layer);
  layer.attention.rope = plain_rope(layer.attention.shape.rotary_dim, theta);
  scale_gguf_rope(keys, metadata, theta, config.context, layer.attention.rope);
  divide_frequencies(keys, store, layer.attention.rope);
  const double window = keys.find("attention.sliding_window").value_or(0);
  if (window > 0 && window < config.context) {
    keys.refuse("sliding-window attention is not supported");
  }

  const double predicting = keys.find("nextn_predict_layers").value_or(0);
  config.layers.assign(keys.dimension("block_count less nextn_predict_layers",
                                      keys.size("block_count") - predicting, kMaxLayers),
                       layer);
  if (const uint32_t usual = family.attention_interval; usual > 0) {
    interleave_delta_nets(config, keys.size("full_attention_interval", kMaxLayers, usual));
  }
  if (family.nope_interval > 0) interleave_nope_layers(config, family.nope_interval);
  return config;
}

}  // namespace

Settings read_gguf_settings(const GgufMetadata& metadata, const TensorStore& store) {
  const auto sampling = [&](const std::string& key) {
    return metadata.number("general.sampling." + key);
  };
  Settings settings{gguf_config(metadata, store),
                    {.temperature = sampling("temp"),
                     .top_p = sampling("top_p"),
                     .top_k = sampling("top_k"),
                     .min_p = sampling("min_p"),
                     .repetition_penalty = sampling("penalty_repeat")}};
  for (const char* kind : {"eos", "eot", "eom"}) {
    for (const int64_t id : metadata.integers(formatted("tokenizer.ggml.{}_token_id", kind))) {
      add_stop_token(settings, id);
    }
  }
  return settings;
}

}  // namespace tokspur
