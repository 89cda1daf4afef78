// A model's weights in a back end's memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "formats/quantize.h"
#include "model/config.h"
#include "model/model_files.h"

namespace tokspur {

struct Layer {
  Projection input;
  std::variant<Attention, DeltaNet> mixer;
  FeedForward feed_forward;
};

struct Weights {
  std::shared_ptr<const Matrix> embedding;
  std::vector<Layer> layers;
  Projection head;
};

struct LoadOptions {
  Quantize quantize = Quantize::none;  // matrices that are already quantised stay as they are
  // In bytes of the files, after each matrix. It may throw to end the load.
  std::function<void(uint64_t done, uint64_t total)> progress;
  KvType kv_type = KvType::floats;
};

// The files are not needed afterwards, and their pages leave resident memory as the load goes.
Weights load_weights(Backend& backend, const ModelFiles& files, const LoadOptions& options);

// The shape that the attention layers have, once loaded with these options.
AttentionShape attention_shape(const ModelConfig& config, const LoadOptions& options);

}  // namespace tokspur
