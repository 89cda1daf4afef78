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
                     ModelConfig& config) {
  const std::string_view type = metadata.string(keys.full("rope.scaling.type")).value_or("linear");
  const char* key = keys.find("rope.scale_linear") && !keys.find("rope.scaling.factor")
                        ? "rope.scale_linear"
                        : "rope.scaling.factor";
  const double factor = keys.find(key).value_or(0) == 0 ? 1 : keys.factor(key);
  if (type == "yarn") {
    apply_yarn_scaling(config, theta, gguf_yarn(keys, factor, config.context));
  } else if (type == "linear") {
    apply_linear_scaling(config, factor);
  } else if (type != "none" && factor != 1) {
    keys.refuse(formatted("rotary scaling of type {} is not supported", quoted_name(type)));
  }
  config.rope_scale *= keys.factor("rope.scaling.attn_factor", 1);
}

AttentionShape gguf_attention(const ArchitectureKeys& keys, const ModelConfig& config) {
  AttentionShape shape;
  shape.query_heads = keys.size("attention.head_count", kMaxHeads);
  shape.kv_heads = keys.size("attention.head_count_kv", kMaxHeads, shape.query_heads);
  shape.head_dim = keys.size("attention.key_length", kMaxWidth, config.hidden / shape.query_heads);
  keys.expect("attention.value_length", shape.head_dim);
  shape.rotary_dim =
      keys.size("rope.dimension_count", kMaxWidth, shape.head_dim / (config.is_hybrid() ? 4 : 1));
  // The converter reorders the rows of the queries and keys of every family but the Qwens.
  shape.pairs = config.family.starts_with("qwen") ? RopePairs::halves : RopePairs::adjacent;
  shape.gated = config.is_hybrid();
  return shape;
}

DeltaNetShape gguf_delta_net(const ArchitectureKeys& keys, const ModelConfig& config) {
  keys.expect("ssm.state_size", DeltaNetShape::kHeadDim);
  keys.expect("ssm.conv_kernel", DeltaNetShape::kTaps);
  const uint32_t value_heads = keys.size("ssm.time_step_rank", kMaxHeads);
  keys.expect("ssm.inner_size", value_heads * DeltaNetShape::kHeadDim);
  // The converter reorders the value heads of Qwen3.5, and not those of Qwen3-Next.
  return {keys.size("ssm.group_count", kMaxHeads), value_heads,
          config.family == "qwen3_5" ? HeadOrder::tiled : HeadOrder::grouped};
}

void read_gguf_widths(const ArchitectureKeys& keys, bool experts, ModelConfig& config) {
  if (!experts) {
    keys.require_dense("expert_count", keys.find("expert_count"));
    config.feed_forward = keys.size("feed_forward_length");
    return;
  }
  config.experts = {keys.size("expert_count", Experts::kMaxCount),
                    keys.size("expert_used_count", Experts::kMaxTopK),
                    keys.size("expert_feed_forward_length")};
  if (config.is_hybrid()) config.feed_forward = keys.size("expert_shared_feed_forward_length");
}

ModelConfig gguf_config(const GgufMetadata& metadata, const TensorStore& store) {
  const std::string_view name = metadata.string("general.architecture").value_or("");
  const ArchitectureKeys keys(metadata, name);
  const Architecture& architecture =
      keys.architecture("architecture", &Architecture::gguf_name, name);
  ModelConfig config{.family = std::string(architecture.family)};
  const bool hybrid = config.is_hybrid();
  config.vocabulary = keys.dimension("the embedding's row count",
                                     store.at("token_embd.weight").shape.front(), kMaxWidth);
  config.context = keys.size("context_length", kMaxContext);
  config.hidden = keys.size("embedding_length");
  read_gguf_widths(keys, architecture.experts, config);
  config.epsilon = keys.factor("attention.layer_norm_rms_epsilon");
  config.tied_head = !store.contains("output.weight");

  const double predicting = keys.find("nextn_predict_layers").value_or(0);
  const uint32_t layers = keys.dimension("block_count less nextn_predict_layers",
                                         keys.size("block_count") - predicting, kMaxLayers);
  config.mixers =
      interleaved_mixers(layers, hybrid ? keys.size("full_attention_interval", kMaxLayers, 4) : 1);
  config.attention = gguf_attention(keys, config);
  config.head_norms = hybrid || config.family == "qwen3";
  if (hybrid) config.delta_net = gguf_delta_net(keys, config);
  if (config.family == "smollm3") {  // its files do not say which
    config.nope_layers = interleaved_nope_layers(layers, kSmolLm3NopeInterval);
  }
  const float theta =
      keys.rope_theta(keys.full("rope.freq_base"), keys.find("rope.freq_base"), config);
  keys.complete(config, theta);
  scale_gguf_rope(keys, metadata, theta, config);
  const double window = keys.find("attention.sliding_window").value_or(0);
  if (window > 0 && window < config.context)
    keys.refuse("sliding-window attention is not supported");

  if (store.contains("rope_freqs.weight")) {  // Llama 3's scaling
    const std::vector<float> divisors =
        store.values("rope_freqs.weight", config.attention.rotary_dim / 2);
    for (size_t j = 0; j < divisors.size(); ++j) {
      config.inv_freq[j] /= keys.positive("a value of rope_freqs.weight", divisors[j]);
    }
  }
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
