#include "model/model_files.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "formats/file_names.h"
#include "formats/safetensors.h"
#include "model/settings.h"

namespace tokspur {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

// One path for each model: not later shards, nor the side files for vision and for drafting.
std::vector<fs::path> gguf_models_in(const fs::path& folder) {
  std::vector<fs::path> models;
  for (const fs::path& file : files_in(folder, ".gguf")) {
    const std::string name = file.filename().string();
    if (name.find("mmproj") != std::string::npos || name.starts_with("mtp-")) continue;
    const fs::path first = ShardName::of(file) ? sibling_shard(file, 1) : file;
    if (models.empty() || models.back() != first) models.push_back(first);
  }
  return models;
}

// A GGUF file, or a folder of safetensors.
fs::path located_model(const fs::path& given) {
  if (given.empty()) throw FileError("''", "the model's path is empty");
  fs::path path = with_home_expanded(given);
  if (!is_folder(path)) {
    const bool in_folder = path.extension() == ".safetensors" || path.filename() == "config.json";
    if (!in_folder || !is_present(path)) return path;
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  const std::vector<fs::path> models = gguf_models_in(path);
  const bool has_config = is_present(path / "config.json");
  const bool has_safetensors = !files_in(path, ".safetensors").empty();
  if (has_config && has_safetensors) return path;
  if (models.empty() && !has_config && !has_safetensors) {
    throw FileError(path.string(), "it holds no .safetensors or .gguf file");
  }
  if (models.size() > 1) {
    std::string names;
    for (const fs::path& model : models) names += "\n  " + model.filename().string();
    throw FileError(path.string(), "it holds several GGUF models; name one of them:" + names);
  }
  return models.empty() ? path : models.front();
}

}  // namespace

ModelFiles::ModelFiles(const fs::path& path) : store_(located_model(path)) {
  Settings settings;
  if (is_folder(store_.path())) {
    settings = read_json_settings(store_.path());
    read_safetensors(store_.path(), store_);
  } else {
    gguf_ = read_gguf(store_.path(), store_);
    settings = read_gguf_settings(*gguf_, store_);
  }
  config_ = std::move(settings.config);
  hints_ = std::move(settings.hints);
  weights_ = find_weights(store_, config_, gguf_ ? FileFormat::gguf : FileFormat::safetensors);
}

std::string ModelFiles::name() const {
  if (gguf_) {
    if (const std::optional<ShardName> shard = ShardName::of(path())) return shard->stem;
    return (path().extension() == ".gguf" ? path().stem() : path().filename()).string();
  }
  const fs::path folder = (fs::absolute(path()) / "").lexically_normal().parent_path();
  // The cache keeps a model in models--OWNER--REPO/snapshots/COMMIT.
  constexpr std::string_view kCached = "models--";
  std::string repository = folder.parent_path().parent_path().filename().string();
  if (!repository.starts_with(kCached)) return folder.filename().string();
  repository.erase(0, kCached.size());
  const size_t dashes = repository.find("--");
  return dashes == std::string::npos ? repository : repository.replace(dashes, 2, "/");
}

}  // namespace tokspur
