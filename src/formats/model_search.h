// Finding the models in a folder, as downloaders and other programs leave them.
#pragma once

#include <filesystem>
#include <vector>

namespace tokspur {

// In order of name: each folder that has config.json and safetensors, and each GGUF model's file or
// first shard, but no side file. It looks `depth` folders down, and passes over those that are
// hidden or cannot be read. Of a repository in the Hugging Face cache, it sees the current
// snapshot.
std::vector<std::filesystem::path> models_in(const std::filesystem::path& folder, int depth);

// The GGUF file, or the folder of safetensors, that a user means by `given`. Throws FileError for a
// folder with no model or several.
std::filesystem::path located_model(const std::filesystem::path& given);

}  // namespace tokspur
