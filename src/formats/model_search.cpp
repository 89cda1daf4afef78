#include "formats/model_search.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/error.h"
#include "base/system.h"
#include "formats/file_names.h"

namespace tokspur {
namespace {

namespace fs = std::filesystem;

// For vision, for drafting and for quantising.
bool is_gguf_side_file(const fs::path& file) {
  const std::string stem = file.stem().string();
  return stem.find("mmproj") != std::string::npos || stem.starts_with("mtp-") ||
         stem.starts_with("imatrix") || stem.ends_with(".imatrix");
}

std::vector<fs::path> gguf_models_in(const fs::path& folder) {
  std::vector<fs::path> models;
  for (const fs::path& file : files_in(folder, ".gguf")) {
    const fs::path first = ShardName::of(file) ? sibling_shard(file, 1) : file;
    if (is_gguf_side_file(file) || (!models.empty() && models.back() == first)) continue;
    models.push_back(first);
  }
  return models;
}

bool has_safetensors(const fs::path& folder) { return !files_in(folder, ".safetensors").empty(); }

fs::path current_snapshot_or_itself(const fs::path& folder) {
  std::string commit;
  if (is_folder(folder / "snapshots")) std::ifstream(folder / "refs" / "main") >> commit;
  const fs::path snapshot = folder / "snapshots" / commit;
  return !commit.empty() && is_folder(snapshot) ? snapshot : folder;
}

void add_models(const fs::path& given, int depth, std::vector<fs::path>& models) try {
  const fs::path folder = current_snapshot_or_itself(given);
  if (is_present(folder / "config.json") && has_safetensors(folder)) models.push_back(folder);
  for (const fs::path& file : gguf_models_in(folder)) models.push_back(file);
  if (depth == 0) return;
  for (const fs::path& below : folders_in(folder)) add_models(below, depth - 1, models);
} catch (const FileError&) {
  return;
}

}  // namespace

std::vector<fs::path> models_in(const fs::path& folder, int depth) {
  std::vector<fs::path> models;
  add_models(folder, depth, models);
  std::sort(models.begin(), models.end());
  return models;
}

fs::path located_model(const fs::path& given) {
  if (given.empty()) throw FileError("''", "the model's path is empty");
  fs::path path = with_home_expanded(given);
  if (!is_folder(path)) {
    const bool in_folder = path.extension() == ".safetensors" || path.filename() == "config.json";
    if (!in_folder || !is_present(path)) return path;
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  path = current_snapshot_or_itself(path);
  const bool has_config = is_present(path / "config.json");
  if (has_config && has_safetensors(path)) return path;
  std::vector<fs::path> models = gguf_models_in(path);
  // Publishers give each split model a folder, and LM Studio gives each publisher one.
  if (models.empty() && !has_safetensors(path)) models = models_in(path, 2);
  if (models.empty() && !has_config && !has_safetensors(path)) {
    throw FileError(path.string(), "it holds no .safetensors or .gguf file");
  }
  if (models.size() > 1) {
    std::string names;
    for (const fs::path& model : models) names += "\n  " + model.lexically_relative(path).string();
    throw FileError(path.string(), "it holds several models; name one of them:" + names);
  }
  return models.empty() ? path : models.front();
}

}  // namespace tokspur
