// Folders of safetensors, whole or split into shards.
#pragma once

#include <filesystem>
#include <string_view>

#include "formats/tensor_store.h"

namespace tokspur {

// Adds the tensors of model.safetensors, or else of the shards that the index names, or else of
// every safetensors file in the folder. Given a file, it adds that one alone.
void read_safetensors(const std::filesystem::path& folder, TensorStore& store);

// Whether a file's first bytes are sound, but end before its header does.
bool lacks_safetensors_header(std::string_view start);

}  // namespace tokspur
