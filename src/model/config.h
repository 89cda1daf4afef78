// A model's shapes and constants. Families differ in this data, not in code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/layers.h"
#include "base/token.h"

namespace tokspur {

enum class MixerKind : uint8_t { attention, delta_net };

struct ExpertsShape {
  uint32_t count = 0;  // in every layer; none in a dense model
  uint32_t used = 0;
  uint32_t width = 0;
};

struct ModelConfig {
  // "qwen3_5", "qwen3_next", "qwen3", "qwen2", "llama" or "smollm3", in any format, with experts
  // or without.
  std::string family;
  uint32_t vocabulary = 0;  // logits in a row; a tokenizer may have fewer tokens
  uint32_t context = 0;     // the positions that the model was trained for
  uint32_t hidden = 0;
  uint32_t feed_forward = 0;  // beside experts, the width of the shared one, or 0
  ExpertsShape experts;
  float epsilon = 0;
  bool tied_head = false;
  std::vector<MixerKind> mixers;  // one for each layer

  AttentionShape attention;
  bool head_norms = false;            // of queries and keys
  std::vector<float> inv_freq;        // [attention.rotary_dim / 2] radians per position
  float rope_scale = 1;               // as in Attention
  std::vector<uint32_t> nope_layers;  // the layers, from 0, that do not rotate
  DeltaNetShape delta_net;

  // The families that mix recurrent layers with gated attention.
  bool is_hybrid() const { return family == "qwen3_5" || family == "qwen3_next"; }
  // The values that one row has in flight in a feed-forward layer.
  uint64_t feed_forward_values() const {
    return feed_forward + experts.count + uint64_t{experts.used} * (experts.width + hidden);
  }
  bool rotates(size_t layer) const {
    return std::find(nope_layers.begin(), nope_layers.end(), layer) == nope_layers.end();
  }
  size_t count(MixerKind kind) const { return std::count(mixers.begin(), mixers.end(), kind); }
  // If so, a sequence cannot be truncated: it goes back only to a copy made earlier.
  bool is_recurrent() const { return count(MixerKind::delta_net) > 0; }
  size_t state_bytes() const { return count(MixerKind::delta_net) * delta_net.state_bytes(); }
};

// What the files say about generating: generation_config.json and config.json, or GGUF metadata.
struct GenerationHints {
  // The ids that they name. Qwen's name only one of <|im_end|> and <|endoftext|>.
  std::vector<Token> stop_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<double> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
};

}  // namespace tokspur
