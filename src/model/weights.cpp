#include "model/weights.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "base/parallel.h"
#include "model/draft_files.h"

namespace tokspur {
namespace {

enum class Role : uint8_t { head, router, experts, other };

Quantize rounding_of(const Tensor& tensor, Role role, Quantize asked) {
  if (asked == Quantize::none || is_quantized(tensor.type)) return Quantize::none;
  if (role == Role::router) return Quantize::none;   // it is small, and an error changes experts
  return role == Role::head ? Quantize::q8 : asked;  // its errors go straight into the logits
}

Hash hash_of_settings(const ModelConfig& config, const LoadOptions& options) {
  const AttentionShape a = attention_shape(config, options);
  const DeltaNetShape& d = config.delta_net;
  return Hash()
      .then(std::as_bytes(std::span(config.mixers)))
      .then(formatted("{} {} {} {} {} {} {} {} {} {} {}", config.epsilon, a.query_heads, a.kv_heads,
                      a.head_dim, a.rotary_dim, static_cast<int>(a.pairs), a.gated,
                      static_cast<int>(a.kv_type), d.key_heads, d.value_heads,
                      static_cast<int>(d.order)));
}

Hash with_tensor(Hash hash, const Tensor& tensor) {
  return hash
      .then(formatted("{} {} {} {}", name_of(tensor.type), tensor.rows, tensor.columns,
                      name_of(tensor.affine.factor_type)))
      .then_in_parallel(tensor.data)
      .then_in_parallel(tensor.affine.scales)
      .then_in_parallel(tensor.affine.biases);
}

class WeightLoader {
 public:
  WeightLoader(Backend& backend, const WeightSource& files, const LoadOptions& options,
               size_t page_offset)
      : backend_(backend),
        files_(files),
        config_(files.config),
        options_(options),
        total_bytes_(files.weights.bytes()),
        page_offset_(page_offset),
        hash_(hash_of_settings(config_, options)),
        inv_freq_(buffer(config_.inv_freq)) {}

  Weights load() {
    // A matrix is resident twice while it is repacked, so the largest go while little else is.
    const StoredWeights& stored = files_.weights;
    Weights weights;
    if (stored.embedding.rows > 0) {
      weights.embedding = matrix({&stored.embedding, 1}, stored.head ? Role::other : Role::head);
      weights.head.matrix =
          stored.head ? matrix({&*stored.head, 1}, Role::head) : weights.embedding;
    }
    weights.head.norm = norm(stored.head_norm_weight);
    for (size_t i = 0; i < stored.layers.size(); ++i) {
      weights.layers.push_back(layer(stored.layers[i], i));
    }
    for (const auto& [role, values] : stored.vectors) weights.vectors[role] = buffer(values);
    for (const auto& [role, tensor] : stored.matrices) {
      weights.matrices[role] = matrix({&tensor, 1}, Role::head);
    }
    files_.store.require_unchanged();
    weights.hash = hash_;
    return weights;
  }

 private:
  Layer layer(const StoredLayer& stored, size_t index) {
    Layer layer;
    layer.input = {norm(stored.input_norm_weight), matrix(stored.input), buffer(stored.input_bias)};
    if (config_.mixers[index] == MixerKind::attention) {
      const AttentionShape shape = attention_shape(config_, options_);
      Attention attention{.shape = shape,
                          .query_norm = norm(stored.query_norm_weight),
                          .key_norm = norm(stored.key_norm_weight),
                          .output = matrix({&stored.output, 1}),
                          .page_offset = page_offset_};
      set_rope(attention, index);
      layer.mixer = std::move(attention);
      page_offset_ += backend_.page_bytes(shape);
    } else {
      layer.mixer = DeltaNet{.shape = config_.delta_net,
                             .convolution = buffer(stored.convolution),
                             .decay_rate = buffer(stored.decay_rate),
                             .decay_bias = buffer(stored.decay_bias),
                             .output_norm = norm(stored.output_norm_weight),
                             .output = matrix({&stored.output, 1})};
    }
    layer.feed_forward = feed_forward(stored);
    return layer;
  }

  // Plain RoPE adds nothing to the hash beyond the shared frequencies.
  void set_rope(Attention& attention, size_t index) {
    if (!config_.rotates(index)) {
      attention.inv_freq = buffer(std::vector<float>(config_.inv_freq.size()));
      return;
    }
    attention.inv_freq = inv_freq_;
    attention.rope_scale = config_.rope_scale;
    if (config_.rope_scale != 1) {
      hash_ = hash_.then(std::as_bytes(std::span(&config_.rope_scale, 1)));
    }
  }

  FeedForward feed_forward(const StoredLayer& stored) {
    FeedForward layer{.norm = norm(stored.feed_forward_norm_weight)};
    if (!stored.gate_up.empty()) {
      layer.gate_up = gate_up(stored.gate_up, Role::other);
      layer.down = matrix(stored.down);
    }
    if (!stored.router.empty()) {
      hash_ = hash_.then(formatted("{} experts", config_.experts.used));
      layer.experts = Experts{.count = config_.experts.count,
                              .used = config_.experts.used,
                              .router = matrix(stored.router, Role::router),
                              .gate_up = gate_up(stored.expert_gate_up, Role::experts),
                              .down = matrix(stored.expert_down, Role::experts)};
    }
    return layer;
  }

  std::unique_ptr<Buffer> buffer(const std::vector<float>& values) {
    hash_ = hash_.then(std::as_bytes(std::span(values)));
    if (values.empty()) return nullptr;
    std::unique_ptr<Buffer> buffer = backend_.allocate(sizeof(float) * values.size(), Use::weights);
    backend_.upload(buffer->all(), values.data());
    return buffer;
  }

  Norm norm(const std::vector<float>& weight) { return {buffer(weight), config_.epsilon}; }

  std::unique_ptr<Matrix> matrix(std::span<const Tensor> parts, Role role = Role::other) {
    return repacked(parts, role,
                    [&](std::span<const Tensor> ready) { return backend_.load_matrix(ready); });
  }

  std::unique_ptr<Matrix> gate_up(std::span<const Tensor> parts, Role role) {
    return repacked(parts, role,
                    [&](std::span<const Tensor> ready) { return backend_.load_gate_up(ready); });
  }

  // Quantises the parts if that was asked for, hands them to `repack`, and lets their pages go.
  template <class Repack>
  std::unique_ptr<Matrix> repacked(std::span<const Tensor> parts, Role role, const Repack& repack) {
    const TensorStore& store = files_.store;
    std::vector<Tensor> ready(parts.begin(), parts.end());
    std::vector<OwnedTensor> quantized(parts.size());
    const auto prepare = [&](size_t i, Hash hash) {
      const Quantize rounding = rounding_of(parts[i], role, options_.quantize);
      if (rounding != Quantize::none) {
        quantized[i] = quantize(parts[i], rounding,
                                [&](std::span<const std::byte> read) { store.release(read); });
        ready[i] = quantized[i].tensor;
      }
      return options_.hashed ? with_tensor(hash, ready[i]) : hash;
    };
    if (role == Role::experts) {  // one is too small to keep all processors busy
      std::vector<Hash> hashes(parts.size());
      parallel_for(parts.size(), [&](size_t i) { hashes[i] = prepare(i, Hash()); });
      hash_ = hash_.then(std::as_bytes(std::span(hashes)));
    } else {
      for (size_t i = 0; i < parts.size(); ++i) hash_ = prepare(i, hash_);
    }
    std::unique_ptr<Matrix> matrix = repack(ready);
    store.require_unchanged();
    for (const Tensor& part : parts) {
      store.release(part);
      done_bytes_ += part.bytes();
    }
    if (options_.progress) options_.progress(done_bytes_, total_bytes_);
    return matrix;
  }

  Backend& backend_;
  const WeightSource& files_;
  const ModelConfig& config_;
  const LoadOptions& options_;
  uint64_t total_bytes_;
  uint64_t done_bytes_ = 0;
  size_t page_offset_;
  Hash hash_;
  std::shared_ptr<const Buffer> inv_freq_;
};

void add_to_estimate(LoadEstimate& estimate, const StoredWeights& stored, Quantize quantize) {
  const auto add = [&](std::span<const Tensor> parts, Role role = Role::other) {
    uint64_t bytes = 0;
    for (const Tensor& part : parts) {
      bytes += quantized_bytes(part, rounding_of(part, role, quantize));
    }
    estimate.weights += bytes;
    estimate.peak = std::max(estimate.peak, estimate.weights + bytes);
    estimate.host_peak = std::max(estimate.host_peak, 2 * bytes);
  };
  add({&stored.embedding, 1}, stored.head ? Role::other : Role::head);
  if (stored.head) add({&*stored.head, 1}, Role::head);
  for (const StoredLayer& layer : stored.layers) {
    add(layer.input);
    add({&layer.output, 1});
    add(layer.gate_up);
    add(layer.down);
    add(layer.router, Role::router);
    add(layer.expert_gate_up);
    add(layer.expert_down);
  }
  for (const auto& [role, tensor] : stored.matrices) add({&tensor, 1}, Role::head);
}

}  // namespace

WeightSource source_of(const ModelFiles& files) {
  return {files.store(), files.config(), files.weights()};
}

Weights load_weights(Backend& backend, const WeightSource& files, const LoadOptions& options,
                     size_t page_offset) {
  return WeightLoader(backend, files, options, page_offset).load();
}

LoadEstimate estimate_load(const ModelFiles& files, const LoadOptions& options) {
  LoadEstimate estimate;
  add_to_estimate(estimate, files.weights(), options.quantize);
  if (const DraftFiles* draft = options.draft) {
    add_to_estimate(estimate, draft->source().weights, draft->rounding(options.quantize));
  }
  return estimate;
}

AttentionShape attention_shape(const ModelConfig& config, const LoadOptions& options) {
  AttentionShape shape = config.attention;
  shape.kv_type = options.kv_type;
  return shape;
}

size_t page_bytes(const Backend& backend, const ModelConfig& config, const LoadOptions& options) {
  return config.count(MixerKind::attention) * backend.page_bytes(attention_shape(config, options));
}

}  // namespace tokspur
