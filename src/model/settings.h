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
#include "model/families/family.h"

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
  ModelConfig config;
  uint32_t size = 0;  // of a block: the anchor and the masks
  Token mask = 0;
  std::vector<uint32_t> taps;  // the model's layers, from 0, whose outputs are joined
  uint32_t candidates = 1;     // that DFlash2's selector weighs for each row
  uint32_t rank = 0;           // of its codes

  bool is_second_version() const { return rank > 0; }
};

// From config.json, which must suit `model`.
BlockSettings read_block_settings(const std::filesystem::path& folder, const ModelConfig& model);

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
  FoundArchitecture architecture(std::string_view name, FileFormat format) const;
  float rope_theta(const std::string& key, std::optional<double> value, const Family& family) const;
  // Checks the shapes against each other and against the back ends' limits.
  void check_shapes(uint32_t hidden, const LayerSpec& layer) const;

 private:
  std::string file_;
};

// Far above any real model's, and low enough to keep every derived width within 32 bits.
inline constexpr uint32_t kMaxWidth = 1 << 22;
inline constexpr uint32_t kMaxContext = 1 << 30;
inline constexpr uint32_t kMaxLayers = 1024;
inline constexpr uint32_t kMaxHeads = 1024;

// Every `interval`th layer attends, and the rest become recurrent.
void interleave_delta_nets(ModelConfig& config, uint32_t interval);
// Every `interval`th layer loses its RoPE.
void interleave_nope_layers(ModelConfig& config, uint32_t interval);

// Leaves out an id that is listed already, or that the model cannot produce.
void add_stop_token(Settings& settings, int64_t id);

}  // namespace tokspur
