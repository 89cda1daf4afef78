// A model's settings, from either file format. All of these throw FileError, and name what they
// find unsupported.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf.h"
#include "model/config.h"

namespace tokspur {

struct Settings {
  ModelConfig config;
  GenerationHints hints;
};

// From config.json and generation_config.json.
Settings read_json_settings(const std::filesystem::path& folder);
Settings read_gguf_settings(const GgufMetadata& metadata, const TensorStore& store);

// A DFlash draft's.
struct BlockSettings {
  struct View {  // as in Attention
    uint32_t sliding_window = 0;
    bool non_causal = false;
  };

  ModelConfig config;
  uint32_t size = 0;  // of a block: the anchor and the masks
  Token mask = 0;
  std::vector<uint32_t> taps;  // the model's layers, from 0, whose outputs are joined
  std::vector<View> layers;
  uint32_t candidates = 1;  // that DFlash2's selector weighs for each row
  uint32_t rank = 0;        // of its codes

  bool is_second_version() const { return rank > 0; }
};

// From config.json, which must suit `model`.
BlockSettings read_block_settings(const std::filesystem::path& folder, const ModelConfig& model);

// A kind of model, by its name in each format.
struct Architecture {
  std::string_view model_type;  // in config.json
  std::string_view gguf_name;
  std::string_view family;
  bool experts = false;
  // What transformers takes where config.json is silent. With 0, they follow from other settings.
  uint32_t kv_heads = 0;
  uint32_t head_dim = 0;
};

// What the two readers share: the checks of a file's settings, with errors that name the file.
class SettingsChecker {
 public:
  explicit SettingsChecker(const std::filesystem::path& file) : file_(file.string()) {}

  [[noreturn]] void refuse(const std::string& cause) const;

  // A value that is present, positive and finite.
  float positive(const std::string& key, std::optional<double> value) const;
  // Also whole, and no more than `limit`.
  uint32_t dimension(const std::string& key, std::optional<double> value, uint32_t limit) const;
  // For a setting that the kernels are built around.
  void require(const std::string& key, std::optional<double> value, uint32_t supported) const;
  void require_dense(const std::string& key, std::optional<double> experts) const;
  // The one that has `name` in `column`.
  const Architecture& architecture(const std::string& key, std::string_view Architecture::* column,
                                   std::string_view name) const;

  // Only early Llama files leave the base out, and mean 10,000. For the other families, libraries
  // differ in their defaults, and no default is what the models were trained with.
  float rope_theta(const std::string& key, std::optional<double> value,
                   const ModelConfig& config) const;

  // Checks the shapes against each other and against the back ends' limits, then fills in the
  // frequencies for the rotary base `theta`.
  void complete(ModelConfig& config, float theta) const;

 private:
  std::string file_;
};

// Far above any real model's, and low enough to keep every derived width within 32 bits.
inline constexpr uint32_t kMaxWidth = 1 << 22;
inline constexpr uint32_t kMaxContext = 1 << 30;
inline constexpr uint32_t kMaxLayers = 1024;
inline constexpr uint32_t kMaxHeads = 1024;

// Every `interval`th layer attends, and the rest are recurrent.
std::vector<MixerKind> interleaved_mixers(uint32_t layers, uint32_t interval);

// Every `interval`th layer.
std::vector<uint32_t> interleaved_nope_layers(size_t layers, uint32_t interval);
inline constexpr uint32_t kSmolLm3NopeInterval = 4;

// Leaves out an id that is listed already, or that the model cannot produce.
void add_stop_token(Settings& settings, int64_t id);

}  // namespace tokspur
