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

// Cuts a tensor into `count` equal pieces, and adds the same rows of each.
void add_views(std::vector<Tensor>& parts, const Tensor& tensor, uint32_t count, uint32_t first,
               uint32_t rows) {
  for (uint32_t i = 0; i < count; ++i) {
    parts.push_back(tensor.row_range(i * (tensor.rows / count) + first, rows));
  }
}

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
  }

  StoredWeights find() {
    norm_weights_lack_one_ = !gguf_ && config_.is_hybrid() && !has_mlx_convolutions();
    StoredWeights weights{.norm_weights_lacked_one = norm_weights_lack_one_};
    prefix_ = model_prefix_;
    weights.embedding = matrix(kEmbedding, config_.vocabulary, config_.hidden);
    weights.head_norm_weight = weight({"norm.weight", "output_norm.weight"}, config_.hidden);
    if (!config_.tied_head) {
      prefix_ = store_.contains("language_model.lm_head.weight") ? "language_model." : "";
      weights.head =
          matrix({"lm_head.weight", "output.weight"}, config_.vocabulary, config_.hidden);
    }
    for (size_t i = 0; i < config_.mixers.size(); ++i) {
      prefix_ = layer_prefix(i);
      weights.layers.push_back(find_layer(config_.mixers[i]));
      refuse_unused();
    }
    refuse_further_layer();
    return weights;
  }

  StoredLayer find_alone(const std::string& prefix, bool norm_weights_lack_one) {
    prefix_ = prefix;
    norm_weights_lack_one_ = norm_weights_lack_one;
    return find_layer(MixerKind::attention);
  }

 private:
  StoredLayer find_layer(MixerKind kind) {
    StoredLayer layer;
    layer.input_norm_weight =
        weight({"input_layernorm.weight", "attn_norm.weight"}, config_.hidden);
    if (kind == MixerKind::attention) {
      find_attention(layer);
    } else {
      find_delta_net(layer);
    }
    const char* norm = config_.is_hybrid() ? "post_attention_norm.weight" : "ffn_norm.weight";
    layer.feed_forward_norm_weight =
        weight({"post_attention_layernorm.weight", norm}, config_.hidden);
    if (config_.experts.count > 0) {
      find_experts(layer);
    } else {
      find_dense(layer, "mlp", "");
    }
    return layer;
  }

  std::string layer_prefix(size_t layer) const {
    return formatted("{}{}.{}.", model_prefix_, gguf_ ? "blk" : "layers", layer);
  }

  std::string full(TensorName name) const {
    return prefix_ + std::string(gguf_ ? name.gguf : name.safetensors);
  }

  // A hybrid stores its gains less one. MLX's converter adds the one, and the only sure sign of it
  // is that it also moves the convolutions' taps off the last axis.
  bool has_mlx_convolutions() const {
    for (size_t i = 0; i < config_.mixers.size(); ++i) {
      if (config_.mixers[i] != MixerKind::delta_net) continue;
      const auto& shape = store_.at(layer_prefix(i) + std::string(kConvolution.safetensors)).shape;
      return !shape.empty() && shape.back() == 1;
    }
    return false;
  }

  bool has(TensorName name) const { return store_.contains(full(name)); }

  Tensor matrix(TensorName name, uint32_t rows, uint32_t columns) {
    return noted(store_.matrix(full(name), rows, columns));
  }

  Tensor noted(Tensor tensor) {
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

  std::vector<float> weight(TensorName name, uint32_t count) {
    std::vector<float> gains = values(name, count);
    for (float& value : gains) value += norm_weights_lack_one_ ? 1 : 0;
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
    if (config_.family == "qwen2" || has(kQueryBias)) {
      for (const std::vector<float>& part :
           {values(kQueryBias, shape.keys_at()),
            values({"self_attn.k_proj.bias", "attn_k.bias"}, kv_width),
            values({"self_attn.v_proj.bias", "attn_v.bias"}, kv_width)}) {
        layer.input_bias.insert(layer.input_bias.end(), part.begin(), part.end());
      }
    }
    if (config_.head_norms) {
      layer.query_norm_weight =
          weight({"self_attn.q_norm.weight", "attn_q_norm.weight"}, shape.head_dim);
      layer.key_norm_weight =
          weight({"self_attn.k_norm.weight", "attn_k_norm.weight"}, shape.head_dim);
    }
    layer.output = matrix({"self_attn.o_proj.weight", "attn_output.weight"}, config_.hidden,
                          shape.query_heads * shape.head_dim);
  }

  // Qwen3-Next fuses these matrices. Its GGUF files have q, k, v and z apart, but for early ones.
  void find_delta_net_input(std::vector<Tensor>& parts) {
    constexpr TensorName kQkvz = {"linear_attn.in_proj_qkvz.weight", "ssm_in.weight"};
    constexpr TensorName kBa = {"linear_attn.in_proj_ba.weight", "ssm_ba.weight"};
    constexpr uint32_t kDim = DeltaNetShape::kHeadDim;
    const DeltaNetShape& shape = config_.delta_net;
    const uint32_t heads = shape.value_heads;
    const uint32_t ratio = heads / shape.key_heads;
    const auto add = [&](TensorName name, uint32_t rows) {
      parts.push_back(matrix(name, rows, config_.hidden));
    };
    const bool may_fuse = config_.family == "qwen3_next";
    if (may_fuse && has(kQkvz)) {  // q, k, v and z of each key head in turn
      const Tensor fused = matrix(kQkvz, shape.a_at(), config_.hidden);
      uint32_t first = 0;
      for (const uint32_t rows : {kDim, kDim, ratio * kDim, ratio * kDim}) {
        add_views(parts, fused, shape.key_heads, first, rows);
        first += rows;
      }
    } else {
      add({"linear_attn.in_proj_qkv.weight", "attn_qkv.weight"}, shape.channels());
      add({"linear_attn.in_proj_z.weight", "attn_gate.weight"}, heads * kDim);
    }
    if (may_fuse && has(kBa)) {  // b and a likewise
      const Tensor fused = matrix(kBa, 2 * heads, config_.hidden);
      for (const uint32_t first : {ratio, 0U})
        add_views(parts, fused, shape.key_heads, first, ratio);
    } else {
      add({"linear_attn.in_proj_a.weight", "ssm_alpha.weight"}, heads);
      add({"linear_attn.in_proj_b.weight", "ssm_beta.weight"}, heads);
    }
  }

  void find_delta_net(StoredLayer& layer) {
    constexpr uint32_t kTaps = DeltaNetShape::kTaps;
    const uint32_t channels = config_.delta_net.channels();
    const uint32_t heads = config_.delta_net.value_heads;
    const uint32_t width = heads * DeltaNetShape::kHeadDim;
    find_delta_net_input(layer.input);
    const std::vector<float> by_channel = values(kConvolution, channels * kTaps);
    layer.convolution.resize(by_channel.size());
    for (size_t i = 0; i < by_channel.size(); ++i) {
      layer.convolution[i % kTaps * channels + i / kTaps] = by_channel[i];
    }
    layer.decay_rate = values({"linear_attn.A_log", "ssm_a"}, heads);
    for (float& rate : layer.decay_rate) rate = gguf_ ? rate : -std::exp(rate);
    layer.decay_bias = values({"linear_attn.dt_bias", "ssm_dt.bias"}, heads);
    layer.output_norm_weight =
        values({"linear_attn.norm.weight", "ssm_norm.weight"}, DeltaNetShape::kHeadDim);
    layer.output = matrix({"linear_attn.out_proj.weight", "ssm_out.weight"}, config_.hidden, width);
  }

  void find_dense(StoredLayer& layer, std::string_view module, std::string_view gguf_suffix) {
    const auto part = [&](std::string_view role, uint32_t rows, uint32_t columns) {
      return matrix({formatted("{}.{}_proj.weight", module, role),
                     formatted("ffn_{}{}.weight", role, gguf_suffix)},
                    rows, columns);
    };
    layer.gate_up = {part("gate", config_.feed_forward, config_.hidden),
                     part("up", config_.feed_forward, config_.hidden)};
    layer.down = {part("down", config_.hidden, config_.feed_forward)};
  }

  void find_experts(StoredLayer& layer) {
    const uint32_t count = config_.experts.count;
    const uint32_t width = config_.experts.width;
    const uint32_t hidden = config_.hidden;
    layer.router = {matrix({"mlp.gate.weight", "ffn_gate_inp.weight"}, count, hidden)};
    if (config_.feed_forward > 0) {
      layer.router.push_back(
          matrix({"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"}, 1, hidden));
      find_dense(layer, "mlp.shared_expert", "_shexp");
    }
    if (const std::optional<Tensor> fused = expert_stack("gate_up", 2 * width, hidden)) {
      for (const uint32_t first : {0U, width}) {
        add_views(layer.expert_gate_up, *fused, count, first, width);
      }
    } else {
      for (const char* role : {"gate", "up"})
        add_experts(layer.expert_gate_up, role, width, hidden);
    }
    add_experts(layer.expert_down, "down", hidden, width);
  }

  // One tensor for all experts, under Hugging Face's name, MLX's or GGUF's.
  std::optional<Tensor> expert_stack(std::string_view role, uint32_t rows, uint32_t columns) {
    const std::string gguf = formatted("ffn_{}_exps.weight", role);
    for (const std::string& name : {formatted("mlp.experts.{}_proj", role),
                                    formatted("mlp.switch_mlp.{}_proj.weight", role)}) {
      if (!has({name, gguf})) continue;
      return noted(store_.stack(full({name, gguf}), config_.experts.count, rows, columns));
    }
    return std::nullopt;
  }

  void add_experts(std::vector<Tensor>& parts, std::string_view role, uint32_t rows,
                   uint32_t columns) {
    if (const std::optional<Tensor> stack = expert_stack(role, rows, columns)) {
      return add_views(parts, *stack, config_.experts.count, 0, rows);
    }
    const size_t first = parts.size();
    for (uint32_t i = 0; i < config_.experts.count; ++i) {
      // GGUF has only stacks, so there this reports the one that is missing.
      parts.push_back(matrix({formatted("mlp.experts.{}.{}_proj.weight", i, role),
                              formatted("ffn_{}_exps.weight", role)},
                             rows, columns));
      const Tensor& part = parts.back();
      if (part.type != parts[first].type || part.affine.group != parts[first].affine.group ||
          part.affine.factor_type != parts[first].affine.factor_type) {
        throw FileError(store_.at(part.name).file->path().string(),
                        formatted("tensor {} differs in type from {}, which is not supported",
                                  quoted_name(part.name), quoted_name(parts[first].name)));
      }
    }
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
    if (has({"input_layernorm.weight", "attn_norm.weight"}) &&
        !store_.contains(prefix_ + "nextn.eh_proj.weight")) {
      throw FileError(
          store_.path().string(),
          formatted("it has more layers than the {} of its configuration", config_.mixers.size()));
    }
  }

  const TensorStore& store_;
  const ModelConfig& config_;
  bool gguf_;
  bool norm_weights_lack_one_ = false;
  std::string model_prefix_;
  std::string prefix_;  // of the names being looked up
  std::set<std::string> used_;
};

}  // namespace

uint64_t StoredLayer::bytes() const {
  uint64_t total = output.bytes();
  for (const auto* parts : {&input, &gate_up, &down, &router, &expert_gate_up, &expert_down}) {
    for (const Tensor& part : *parts) total += part.bytes();
  }
  return total;
}

uint64_t StoredWeights::bytes() const {
  uint64_t total = embedding.bytes() + (head ? head->bytes() : 0);
  for (const StoredLayer& layer : layers) total += layer.bytes();
  for (const auto& [role, matrix] : matrices) total += matrix.bytes();
  return total;
}

StoredWeights find_weights(const TensorStore& store, const ModelConfig& config, FileFormat format) {
  return WeightFinder(store, config, format).find();
}

StoredLayer find_draft_layer(const TensorStore& store, const ModelConfig& config, FileFormat format,
                             const std::string& prefix, bool norm_weights_lack_one) {
  return WeightFinder(store, config, format).find_alone(prefix, norm_weights_lack_one);
}

}  // namespace tokspur
