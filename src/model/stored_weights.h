// A model's weights by role, with the names and quirks of their file format undone. Matrices still
// point into the files.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_store.h"
#include "model/config.h"

namespace tokspur {

// The vectors have the meaning and order of their namesakes in backend/layers.h. One that the layer
// does not have is empty.
struct StoredLayer {
  std::vector<float> input_norm_weight;
  std::vector<Tensor> input;  // the parts of a projected row, in order
  std::vector<float> input_bias;
  Tensor output;

  std::vector<float> query_norm_weight;
  std::vector<float> key_norm_weight;

  std::vector<float> convolution;
  std::vector<float> decay_rate;
  std::vector<float> decay_bias;
  std::vector<float> output_norm_weight;

  std::vector<float> feed_forward_norm_weight;
  std::vector<Tensor> gate_up;  // as Backend::load_gate_up takes them
  std::vector<Tensor> down;

  std::vector<Tensor> router;
  std::vector<Tensor> expert_gate_up;  // a view of each expert's rows
  std::vector<Tensor> expert_down;

  uint64_t bytes() const;  // of the matrices
};

struct StoredWeights {
  Tensor embedding;  // without rows in a draft that borrows its model's, and its head
  std::vector<StoredLayer> layers;
  std::vector<float> head_norm_weight;
  std::optional<Tensor> head;            // none if tied
  bool norm_weights_lacked_one = false;  // in the files

  // What a draft has beside its layers, by role.
  std::map<std::string, std::vector<float>> vectors;
  std::map<std::string, Tensor> matrices;

  uint64_t bytes() const;  // of the matrices
};

enum class FileFormat : uint8_t { safetensors, gguf };

// Throws FileError for a tensor that is missing or of the wrong shape or an unsupported type, and
// for one in a layer that the forward pass would leave out.
StoredWeights find_weights(const TensorStore& store, const ModelConfig& config, FileFormat format);
// A draft's attention layer, whose tensors' names start with `prefix`.
StoredLayer find_draft_layer(const TensorStore& store, const ModelConfig& config, FileFormat format,
                             const std::string& prefix, bool norm_weights_lack_one);

}  // namespace tokspur
