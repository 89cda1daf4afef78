#include "model/stored_weights.h"

#include <cmath>
#include <set>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

// A tensor's name in each format, after the prefix of the model or of its layer.
struct TensorName {
  std::string_view safetensors;
  std::string_view gguf;
};

constexpr TensorName kEmbedding = {"embed_tokens.weight", "token_embd.weight"};
constexpr TensorName kQueryBias = {"self_attn.q_proj.bias", "attn_q.bias"};
constexpr TensorName kConvolution = {"linear_attn.conv1d.weight", "ssm_conv1d.weight"};

class WeightFinder {
 public:
  WeightFinder(const TensorStore& store, const ModelConfig& config, FileFormat format)
      : store_(store), config_(config), gguf_(format == FileFormat::gguf) {
    if (!gguf_) {
      model_prefix_ = "model.";
      for (const char* prefix : {"model.language_model.", "language_model.model."}) {
        if (store.contains(prefix + std::string(kEmbedding.safetensors))) model_prefix_ = prefix;
      }
    }
    gains_lack_one_ = !gguf_ && config.family == "qwen3_5" && !has_mlx_convolutions();
  }

  StoredWeights find() {
    StoredWeights weights;
    prefix_ = model_prefix_;
    weights.embedding = matrix(kEmbedding, config_.vocabulary, config_.hidden);
    weights.head_gain = gain({"norm.weight", "output_norm.weight"}, config_.hidden);
    if (!config_.tied_head) {
      prefix_ = store_.contains("language_model.lm_head.weight") ? "language_model." : "";
      weights.head =
          matrix({"lm_head.weight", "output.weight"}, config_.vocabulary, config_.hidden);
    }
    for (size_t i = 0; i < config_.mixers.size(); ++i) {
      prefix_ = layer_prefix(i);
      StoredLayer& layer = weights.layers.emplace_back();
      layer.input_gain = gain({"input_layernorm.weight", "attn_norm.weight"}, config_.hidden);
      if (config_.mixers[i] == MixerKind::attention) {
        find_attention(layer);
      } else {
        find_delta_net(layer);
      }
      find_feed_forward(layer);
      refuse_unused();
    }
    refuse_further_layer();
    return weights;
  }

 private:
  std::string layer_prefix(size_t layer) const {
    return formatted("{}{}.{}.", model_prefix_, gguf_ ? "blk" : "layers", layer);
  }

  std::string full(TensorName name) const {
    return prefix_ + std::string(gguf_ ? name.gguf : name.safetensors);
  }

  // Qwen3.5 stores its gains less one. MLX's converter adds the one, and the only sure sign of it
  // is that it also moves the convolutions' taps off the last axis.
  bool has_mlx_convolutions() const {
    for (size_t i = 0; i < config_.mixers.size(); ++i) {
      if (config_.mixers[i] != MixerKind::delta_net) continue;
      const auto& shape = store_.at(layer_prefix(i) + std::string(kConvolution.safetensors)).shape;
      return !shape.empty() && shape.back() == 1;
    }
    return false;
  }

  Tensor matrix(TensorName name, uint32_t rows, uint32_t columns) {
    Tensor tensor = store_.matrix(full(name), rows, columns);
    used_.insert(tensor.name);
    if (is_affine(tensor.type)) {
      const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
      used_.insert({module + ".scales", module + ".biases"});
    }
    return tensor;
  }

  std::vector<float> values(TensorName name, uint32_t count) {
    used_.insert(full(name));
    return store_.values(full(name), count);
  }

  std::vector<float> gain(TensorName name, uint32_t count) {
    std::vector<float> gains = values(name, count);
    for (float& value : gains) value += gains_lack_one_ ? 1 : 0;
    return gains;
  }

  void find_attention(StoredLayer& layer) {
    const AttentionShape& shape = config_.attention;
    const uint32_t kv_width = shape.kv_heads * shape.head_dim;
    layer.input = {
        matrix({"self_attn.q_proj.weight", "attn_q.weight"}, shape.keys_at(), config_.hidden),
        matrix({"self_attn.k_proj.weight", "attn_k.weight"}, kv_width, config_.hidden),
        matrix({"self_attn.v_proj.weight", "attn_v.weight"}, kv_width, config_.hidden),
    };
    if (config_.family == "qwen2" || store_.contains(full(kQueryBias))) {
      for (const std::vector<float>& part :
           {values(kQueryBias, shape.keys_at()),
            values({"self_attn.k_proj.bias", "attn_k.bias"}, kv_width),
            values({"self_attn.v_proj.bias", "attn_v.bias"}, kv_width)}) {
        layer.input_bias.insert(layer.input_bias.end(), part.begin(), part.end());
      }
    }
    if (config_.head_norms) {
      layer.query_gain = gain({"self_attn.q_norm.weight", "attn_q_norm.weight"}, shape.head_dim);
      layer.key_gain = gain({"self_attn.k_norm.weight", "attn_k_norm.weight"}, shape.head_dim);
    }
    layer.output = matrix({"self_attn.o_proj.weight", "attn_output.weight"}, config_.hidden,
                          shape.query_heads * shape.head_dim);
  }

  void find_delta_net(StoredLayer& layer) {
    constexpr uint32_t kTaps = DeltaNetShape::kTaps;
    const uint32_t channels = config_.delta_net.channels();
    const uint32_t heads = config_.delta_net.value_heads;
    const uint32_t width = heads * DeltaNetShape::kHeadDim;
    layer.input = {
        matrix({"linear_attn.in_proj_qkv.weight", "attn_qkv.weight"}, channels, config_.hidden),
        matrix({"linear_attn.in_proj_z.weight", "attn_gate.weight"}, width, config_.hidden),
        matrix({"linear_attn.in_proj_a.weight", "ssm_alpha.weight"}, heads, config_.hidden),
        matrix({"linear_attn.in_proj_b.weight", "ssm_beta.weight"}, heads, config_.hidden),
    };
    const std::vector<float> by_channel = values(kConvolution, channels * kTaps);
    layer.convolution.resize(by_channel.size());
    for (size_t i = 0; i < by_channel.size(); ++i) {
      layer.convolution[i % kTaps * channels + i / kTaps] = by_channel[i];
    }
    layer.decay_rate = values({"linear_attn.A_log", "ssm_a"}, heads);
    for (float& rate : layer.decay_rate) rate = gguf_ ? rate : -std::exp(rate);
    layer.decay_bias = values({"linear_attn.dt_bias", "ssm_dt.bias"}, heads);
    layer.output_gain =
        values({"linear_attn.norm.weight", "ssm_norm.weight"}, DeltaNetShape::kHeadDim);
    layer.output = matrix({"linear_attn.out_proj.weight", "ssm_out.weight"}, config_.hidden, width);
  }

  void find_feed_forward(StoredLayer& layer) {
    const uint32_t hidden = config_.hidden;
    const uint32_t inner = config_.feed_forward;
    const char* norm =
        config_.family == "qwen3_5" ? "post_attention_norm.weight" : "ffn_norm.weight";
    layer.feed_forward_gain = gain({"post_attention_layernorm.weight", norm}, hidden);
    layer.gate = matrix({"mlp.gate_proj.weight", "ffn_gate.weight"}, inner, hidden);
    layer.up = matrix({"mlp.up_proj.weight", "ffn_up.weight"}, inner, hidden);
    layer.down = matrix({"mlp.down_proj.weight", "ffn_down.weight"}, hidden, inner);
  }

  // A bias or a scale that we passed over would give wrong text and no other sign.
  void refuse_unused() const {
    for (auto next = store_.entries().lower_bound(prefix_);
         next != store_.entries().end() && next->first.starts_with(prefix_); ++next) {
      if (used_.contains(next->first) || next->first.ends_with("rotary_emb.inv_freq")) continue;
      throw FileError(next->second.file->path().string(),
                      formatted("tensor {} is not supported in a {} model",
                                quoted_name(next->first), config_.family));
    }
  }

  // The block after the last may only be GGUF's layer for multi-token prediction.
  void refuse_further_layer() {
    prefix_ = layer_prefix(config_.mixers.size());
    if (store_.contains(full({"input_layernorm.weight", "attn_norm.weight"})) &&
        !store_.contains(prefix_ + "nextn.eh_proj.weight")) {
      throw FileError(
          store_.path().string(),
          formatted("it has more layers than the {} of its configuration", config_.mixers.size()));
    }
  }

  const TensorStore& store_;
  const ModelConfig& config_;
  bool gguf_;
  bool gains_lack_one_ = false;
  std::string model_prefix_;
  std::string prefix_;  // of the names being looked up
  std::set<std::string> used_;
};

}  // namespace

uint64_t StoredWeights::bytes() const {
  uint64_t total = embedding.bytes() + (head ? head->bytes() : 0);
  for (const StoredLayer& layer : layers) {
    for (const Tensor& part : layer.input) total += part.bytes();
    total += layer.output.bytes() + layer.gate.bytes() + layer.up.bytes() + layer.down.bytes();
  }
  return total;
}

StoredWeights find_weights(const TensorStore& store, const ModelConfig& config, FileFormat format) {
  return WeightFinder(store, config, format).find();
}

}  // namespace tokspur
