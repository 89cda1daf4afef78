#include "base/format.h"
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
  void expect(std::string_view key, uint32_t supported) const {
    require(full(key), find(key), supported);
  }

 private:
  const GgufMetadata& metadata_;
  std::string_view architecture_;
};

void refuse_other_attention(const ArchitectureKeys& keys, const GgufMetadata& metadata,
                            uint32_t context) {
  const std::string_view scaling =
      metadata.string(keys.full("rope.scaling.type")).value_or("linear");
  const double factor =
      keys.find("rope.scaling.factor").value_or(keys.find("rope.scale_linear").value_or(1));
  if (scaling != "none" && factor != 0 && factor != 1) {
    keys.refuse(formatted("rotary scaling of type {} is not supported", quoted_name(scaling)));
  }
  const double window = keys.find("attention.sliding_window").value_or(0);
  if (window > 0 && window < context) keys.refuse("sliding-window attention is not supported");
}

AttentionShape gguf_attention(const ArchitectureKeys& keys, const ModelConfig& config) {
  AttentionShape shape;
  shape.query_heads = keys.size("attention.head_count", kMaxHeads);
  shape.kv_heads = keys.size("attention.head_count_kv", kMaxHeads, shape.query_heads);
  shape.head_dim = keys.size("attention.key_length", kMaxWidth, config.hidden / shape.query_heads);
  keys.expect("attention.value_length", shape.head_dim);
  shape.rotary_dim = keys.size("rope.dimension_count", kMaxWidth, shape.head_dim);
  // The converter reorders the rows of Llama's queries and keys, and of no Qwen's.
  shape.pairs = config.family == "llama" ? RotaryPairs::adjacent : RotaryPairs::halves;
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
                    keys.size("expert_used_count", Experts::kMaxUsed),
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
  const std::string_view epsilon = "attention.layer_norm_rms_epsilon";
  config.epsilon = keys.positive(keys.full(epsilon), keys.find(epsilon));
  config.tied_head = !store.contains("output.weight");
  refuse_other_attention(keys, metadata, config.context);

  const double predicting = keys.find("nextn_predict_layers").value_or(0);
  const uint32_t layers = keys.dimension("block_count less nextn_predict_layers",
                                         keys.size("block_count") - predicting, kMaxLayers);
  config.mixers =
      interleaved_mixers(layers, hybrid ? keys.size("full_attention_interval", kMaxLayers, 4) : 1);
  config.attention = gguf_attention(keys, config);
  config.head_norms = hybrid || config.family == "qwen3";
  if (hybrid) config.delta_net = gguf_delta_net(keys, config);
  keys.complete(config, keys.positive(keys.full("rope.freq_base"),
                                      keys.find("rope.freq_base").value_or(10000)));

  if (store.contains("rope_freqs.weight")) {  // Llama 3's scaling
    const std::vector<float> divisors =
        store.values("rope_freqs.weight", config.attention.rotary_dim / 2);
    for (size_t j = 0; j < divisors.size(); ++j) {
      config.frequencies[j] /= keys.positive("a value of rope_freqs.weight", divisors[j]);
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
