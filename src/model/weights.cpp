#include "model/weights.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "base/parallel.h"
#include "model/draft.h"
#include "model/families/family.h"
#include "model/rounding.h"

namespace tokspur {
namespace {

AttentionShape attention_shape(const LayerSpec& layer, const LoadOptions& options) {
  AttentionShape shape = layer.attention.shape;
  shape.kv_type = options.kv_type;
  return shape;
}

// The most that a table is asked for at once, by passes of the usual size.
uint32_t table_tokens(const Backend& backend) {
  return std::max(backend.prefill_rows(), kMaxDecodeRows);
}

// A layer's shapes are hashed only where they differ from those of the layer before.
Hash hash_of_settings(const ModelConfig& config, const LoadOptions& options) {
  std::vector<MixerKind> mixers;
  std::vector<std::string> shapes;
  for (const LayerSpec& layer : config.layers) {
    const AttentionShape a = attention_shape(layer, options);
    const DeltaNetShape& d = layer.delta_net;
    mixers.push_back(layer.mixer);
    shapes.push_back(formatted("{} {} {} {} {} {} {} {} {} {} {}", config.epsilon, a.query_heads,
                               a.kv_heads, a.head_dim, a.rotary_dim, static_cast<int>(a.pairs),
                               a.gated, static_cast<int>(a.kv_type), d.key_heads, d.value_heads,
                               static_cast<int>(d.order)));
    if (const uint32_t window = layer.attention.kept_window()) {
      shapes.back() += formatted(" window {}", window);
    }
    if (a.sparse()) shapes.back() += formatted(" index {} {}", a.index.heads, a.index.budget);
    if (layer.delta_net_gate == OutputGate::sigmoid) shapes.back() += " sigmoid";
    if (layer.ngrams) shapes.back() += " n-grams";
  }
  Hash hash = Hash().then(std::as_bytes(std::span(mixers))).then(shapes.front());
  for (size_t i = 1; i < shapes.size(); ++i) {
    if (shapes[i] != shapes[i - 1]) hash = hash.then(formatted("layer {}: {}", i, shapes[i]));
  }
  return config.embedding_scale == 1 ? hash
                                     : hash.then(formatted("scale {}", config.embedding_scale));
}

Hash with_tensor(Hash hash, const Tensor& tensor) {
  if (!tensor.row_factors.empty()) hash = hash.then(std::as_bytes(std::span(tensor.row_factors)));
  return hash
      .then(formatted("{} {} {} {}", name_of(tensor.type), tensor.rows, tensor.columns,
                      name_of(tensor.affine.factor_type)))
      .then_in_parallel(tensor.data)
      .then_in_parallel(tensor.affine.scales)
      .then_in_parallel(tensor.affine.biases);
}

// Weights in the back end's memory, until an operator takes them. An absent one is null.
struct LoadedWeights {
  std::map<WeightRole, std::unique_ptr<Buffer>> vectors;
  std::map<WeightRole, std::unique_ptr<Matrix>> matrices;
  std::shared_ptr<const Buffer> inv_freq;
  float epsilon = 0;

  std::unique_ptr<Buffer> vector(WeightRole role) { return std::move(vectors[role]); }
  std::unique_ptr<Matrix> matrix(WeightRole role) { return std::move(matrices[role]); }
  Norm norm(WeightRole role) { return {vector(role), epsilon}; }

  // It takes the norm, which leaves none for the operator that follows it.
  std::optional<StreamMix> mix(uint32_t streams, WeightRole norm_role, WeightRole down,
                               WeightRole up, std::unique_ptr<Buffer> inject = nullptr) {
    if (streams == 1) return std::nullopt;
    return StreamMix{streams, norm(norm_role), matrix(down), matrix(up), std::move(inject)};
  }
};

class WeightLoader {
 public:
  WeightLoader(Backend& backend, const WeightSource& files, const LoadOptions& options)
      : backend_(backend),
        files_(files),
        config_(files.config),
        options_(options),
        total_bytes_(files.weights.bytes()),
        hash_(hash_of_settings(config_, options)),
        inv_freq_(load_vector(config_.layers.front().attention.rope.inv_freq)) {}

  Weights load() && {
    // A matrix is resident twice while it is repacked, so the largest go while little else is.
    const StoredWeights& stored = files_.weights;
    LoadedWeights outer{.epsilon = config_.epsilon};
    for (const StoredWeight& weight : stored.outer.weights) load_into(outer, weight, stored.outer);
    weights_.embedding = outer.matrix(WeightRole::embedding);
    weights_.embedding_scale = config_.embedding_scale;
    weights_.head_mix = outer.mix(config_.streams.count, WeightRole::head_norm,
                                  WeightRole::head_mix_down, WeightRole::head_mix_up);
    weights_.head = {outer.norm(WeightRole::head_norm), outer.matrix(WeightRole::head)};
    if (weights_.head.matrix == nullptr) weights_.head.matrix = weights_.embedding;

    for (size_t i = 0; i < stored.layers.size(); ++i) {
      const LayerSpec& spec = config_.layers[i];
      weights_.layers.push_back(make_layer(spec, stored.layers[i]));
    }
    for (const auto& [role, values] : stored.vectors) weights_.vectors[role] = load_vector(values);
    for (const auto& [role, tensor] : stored.matrices) {
      weights_.matrices[role] = load_matrix({&tensor, 1}, WeightKind::head);
    }
    files_.store.require_unchanged();
    weights_.hash = hash_;
    return std::move(weights_);
  }

 private:
  // Disk caches are named by the hash, which fixes where RoPE and the routing enter it.
  LoadedWeights load_layer(const LayerSpec& spec, const StoredLayer& stored) {
    LoadedWeights loaded{.epsilon = config_.epsilon};
    for (const StoredWeight& weight : stored.weights) {
      if (weight.role == WeightRole::router) {
        hash_ = hash_.then(formatted("{} experts", spec.experts.top_k));
      }
      load_into(loaded, weight, stored);
      if (is_matrix(weight.kind)) add_costs(*loaded.matrices[weight.role], weight.kind, spec);
      if (weight.role == WeightRole::output && spec.mixer == MixerKind::attention) {
        loaded.inv_freq = load_rope(spec.attention);
      }
    }
    return loaded;
  }

  // Hands each weight to its operator.
  Layer make_layer(const LayerSpec& spec, const StoredLayer& stored) {
    using enum WeightRole;
    LoadedWeights loaded = load_layer(spec, stored);
    Layer layer{.windowed = spec.attention.kept_window() > 0, .recurrent_index = recurrent_layers_};
    if (spec.ngrams) layer.ngrams = make_ngrams(*spec.ngrams, loaded);
    const uint32_t streams = config_.streams.count;
    layer.mixer_mix =
        loaded.mix(streams, input_norm, mixer_mix_down, mixer_mix_up, loaded.vector(mixer_inject));
    layer.feed_forward_mix = loaded.mix(streams, feed_forward_norm, feed_forward_mix_down,
                                        feed_forward_mix_up, loaded.vector(feed_forward_inject));
    layer.input = {loaded.norm(input_norm), loaded.matrix(input), loaded.vector(input_bias)};
    if (spec.mixer == MixerKind::attention) {
      const AttentionShape shape = attention_shape(spec, options_);
      size_t& page_offset = layer.windowed ? window_page_offset_ : page_offset_;
      layer.mixer = Attention{.shape = shape,
                              .query_norm = loaded.norm(query_norm),
                              .key_norm = loaded.norm(key_norm),
                              .inv_freq = loaded.inv_freq,
                              .rope_scale = spec.attention.rotates ? spec.attention.rope.scale : 1,
                              .output = loaded.matrix(output),
                              .page_offset = page_offset,
                              .sliding_window = spec.attention.sliding_window,
                              .non_causal = spec.attention.non_causal,
                              .sinks = loaded.vector(sinks),
                              .value_norm = value_norm(shape),
                              .index_query_norm = loaded.norm(index_query_norm),
                              .index_key_norm = loaded.norm(index_key_norm)};
      page_offset += backend_.page_bytes(shape);
    } else {
      ++recurrent_layers_;
      layer.mixer = DeltaNet{.shape = spec.delta_net,
                             .convolution = loaded.vector(convolution),
                             .decay_rate = loaded.vector(decay_rate),
                             .decay_bias = loaded.vector(decay_bias),
                             .output_norm = loaded.norm(output_norm),
                             .output = loaded.matrix(output),
                             .gate = spec.delta_net_gate};
    }
    layer.feed_forward = {.norm = loaded.norm(feed_forward_norm),
                          .gate_up = loaded.matrix(gate_up),
                          .down = loaded.matrix(down)};
    if (spec.experts.count > 0) {
      layer.feed_forward.experts = Experts{.count = spec.experts.count,
                                           .used = spec.experts.top_k,
                                           .router = loaded.matrix(router),
                                           .gate_up = loaded.matrix(expert_gate_up),
                                           .down = loaded.matrix(expert_down),
                                           .scoring = spec.experts.scoring,
                                           .router_norm = loaded.norm(router_norm),
                                           .scales = loaded.vector(expert_scales)};
    }
    if (config_.family->sandwich_norms) {
      layer.sandwich = {.after_mixer = loaded.norm(after_mixer_norm),
                        .after_feed_forward = loaded.norm(after_feed_forward_norm),
                        .scale = stored.values(layer_scale).front(),
                        .beside = {.norm = loaded.norm(experts_norm),
                                   .experts = std::exchange(layer.feed_forward.experts, {})},
                        .after_dense = loaded.norm(after_dense_norm),
                        .after_experts = loaded.norm(after_experts_norm)};
    }
    return layer;
  }

  Ngrams make_ngrams(const NgramSpec& spec, LoadedWeights& loaded) {
    using enum WeightRole;
    const StoredTable& stored = *files_.weights.table;
    Ngrams ngrams = {std::make_unique<NgramTable>(files_.store, stored, options_.host_ledger,
                                                  table_tokens(backend_)),
                     {.matrix = loaded.matrix(ngram_input)},
                     {spec.shape, loaded.norm(ngram_key_norm), loaded.norm(ngram_query_norm),
                      loaded.norm(ngram_convolution_norm), loaded.vector(ngram_convolution)}};
    if (options_.hashed) hash_ = hash_.then(table_fingerprint(files_.store, stored).hex());
    weights_.table = ngrams.table.get();
    return ngrams;
  }

  Norm value_norm(const AttentionShape& shape) {
    if (!config_.family->value_norm) return {};
    return {load_vector(std::vector<float>(shape.head_dim, 1)), config_.epsilon};
  }

  // A gate_up has the rows of its gates, and as many again in its ups.
  void add_costs(const Matrix& matrix, WeightKind kind, const LayerSpec& spec) {
    const uint64_t top_k = is_per_expert(kind) ? spec.experts.top_k : 1;
    const uint64_t count = is_per_expert(kind) ? spec.experts.count : 1;
    const uint64_t rows = uint64_t{matrix.rows()} * (is_gate_up(kind) ? 2 : 1);
    weights_.layer_bytes += matrix.bytes() * top_k / count;
    weights_.layer_flops += 2 * rows * matrix.columns() * top_k / count;
  }

  // Layers with the first one's frequencies share its buffer, and add nothing to the hash.
  std::shared_ptr<const Buffer> load_rope(const AttentionSpec& spec) {
    const Rope& rope = spec.rope;
    if (!spec.rotates) return load_vector(std::vector<float>(rope.inv_freq.size()));
    if (rope.scale != 1) hash_ = hash_.then(std::as_bytes(std::span(&rope.scale, 1)));
    if (rope.inv_freq == config_.layers.front().attention.rope.inv_freq) return inv_freq_;
    return load_vector(rope.inv_freq);
  }

  void load_into(LoadedWeights& loaded, const StoredWeight& weight, const StoredLayer& layer) {
    if (is_matrix(weight.kind)) {
      loaded.matrices[weight.role] = load_matrix(weight.parts, weight.kind, [&](size_t part) {
        return column_importance(layer, weight.role, part, files_);
      });
    } else {
      loaded.vectors[weight.role] = load_vector(weight.values);
    }
  }

  std::unique_ptr<Buffer> load_vector(const std::vector<float>& values) {
    hash_ = hash_.then(std::as_bytes(std::span(values)));
    if (values.empty()) return nullptr;
    std::unique_ptr<Buffer> buffer = backend_.allocate(sizeof(float) * values.size(), Use::weights);
    backend_.upload(buffer->all(), values.data());
    return buffer;
  }

  Hash hash_with(std::span<const Tensor> parts, WeightKind kind) const {
    if (!options_.hashed) return hash_;
    if (!is_per_expert(kind))
      return std::accumulate(parts.begin(), parts.end(), hash_, with_tensor);
    std::vector<Hash> hashes(parts.size());
    parallel_for(parts.size(), [&](size_t i) { hashes[i] = with_tensor(Hash(), parts[i]); });
    return hash_.then(std::as_bytes(std::span(hashes)));
  }

  // Quantises the parts if that was asked for, has them repacked, and lets their pages go.
  std::unique_ptr<Matrix> load_matrix(
      std::span<const Tensor> parts, WeightKind kind,
      const std::function<std::vector<float>(size_t part)>& importance = nullptr) {
    const TensorStore& store = files_.store;
    std::vector<Tensor> ready(parts.begin(), parts.end());
    std::vector<OwnedTensor> quantized(parts.size());
    const auto round = [&](size_t i) {
      const Quantize rounding = rounding_of(parts[i], kind, files_, options_);
      if (rounding == Quantize::none) return;
      const auto release = [&](std::span<const std::byte> read) { store.release(read); };
      const bool weighs = importance && rounding == Quantize::q4;
      quantized[i] =
          quantize(parts[i], rounding, release, weighs ? importance(i) : std::vector<float>());
      ready[i] = quantized[i].tensor;
    };
    if (is_per_expert(kind)) {  // one is too small to keep all processors busy
      parallel_for(parts.size(), round);
    } else {
      for (size_t i = 0; i < parts.size(); ++i) round(i);
    }
    // Neither hashing nor repacking keeps many processors busy by itself.
    std::future<Hash> hash = std::async(std::launch::async, [&] { return hash_with(ready, kind); });
    std::unique_ptr<Matrix> matrix =
        is_gate_up(kind) ? backend_.load_gate_up(ready) : backend_.load_matrix(ready);
    hash_ = hash.get();
    matrix->activation = config_.family->activation;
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
  size_t page_offset_ = 0;
  size_t window_page_offset_ = 0;
  uint32_t recurrent_layers_ = 0;
  Hash hash_;
  std::shared_ptr<const Buffer> inv_freq_;
  Weights weights_;
};

}  // namespace

void require_kernels(const Backend& backend, const ModelConfig& config) {
  std::string missing;
  const auto need = [&](Feature feature, std::string_view name, const auto& in_layer) {
    if (config.largest(in_layer) == 0 || backend.has(feature)) return;
    missing.append(missing.empty() ? "" : ", ").append(name);
  };
  const Family& family = *config.family;
  using Spec = const LayerSpec&;
  need(Feature::sinks, "attention sinks", [&](Spec) { return family.sinks; });
  need(Feature::value_norm, "a value norm", [&](Spec) { return family.value_norm; });
  need(Feature::wide_heads, "heads of 512",
       [](Spec layer) { return layer.attention.shape.head_dim > 256; });
  need(Feature::gelu, "GELU", [&](Spec) { return family.activation == Activation::gelu; });
  need(Feature::sigmoid_routing, "sigmoid routing",
       [](Spec layer) { return layer.experts.scoring == Scoring::sigmoid; });
  need(Feature::scaled_routing, "scaled routing",
       [&](Spec layer) { return family.sandwich_norms && layer.experts.count > 0; });
  need(Feature::streams, "residual streams", [&](Spec) { return config.has_streams(); });
  need(Feature::sparse_attention, "sparse attention",
       [](Spec layer) { return layer.attention.shape.sparse(); });
  if (missing.empty()) return;
  throw MissingKernels(
      formatted("this {} model runs only on the CPU (--device cpu): {} has no kernels for {}",
                family.name, backend.description(), missing));
}

Weights load_weights(Backend& backend, const WeightSource& files, const LoadOptions& options) {
  require_kernels(backend, files.config);
  return WeightLoader(backend, files, options).load();
}

LoadEstimate estimate_load(const ModelFiles& files, const LoadOptions& options) {
  LoadEstimate estimate;
  const auto add = [&](const WeightSource& source) {
    source.weights.for_each_matrix([&](std::span<const Tensor> parts, WeightKind kind) {
      uint64_t bytes = 0;
      for (const Tensor& part : parts) {
        bytes += quantized_bytes(part, rounding_of(part, kind, source, options));
      }
      estimate.weights += bytes;
      estimate.peak = std::max(estimate.peak, estimate.weights + bytes);
      estimate.host_peak = std::max(estimate.host_peak, 2 * bytes);
    });
  };
  add(files);
  if (options.draft != nullptr) add(options.draft->source());
  return estimate;
}

uint64_t resident_table_bytes(const Backend& backend, const StoredWeights& weights) {
  return weights.table ? NgramTable::resident_bytes(*weights.table, table_tokens(backend)) : 0;
}

size_t page_bytes(const Backend& backend, const ModelConfig& config, const LoadOptions& options,
                  bool windowed) {
  return config.sum(MixerKind::attention, [&](const LayerSpec& layer) {
    const bool counts = windowed == (layer.attention.kept_window() > 0);
    return counts ? backend.page_bytes(attention_shape(layer, options)) : 0;
  });
}

}  // namespace tokspur
