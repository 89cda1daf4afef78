// Folders of safetensors, whole or split into shards.
#pragma once

#include <filesystem>

#include "formats/tensor_store.h"

namespace tokspur {

// Adds the tensors of model.safetensors, or else of the shards that the index names, or else of
// every safetensors file in the folder.
void read_safetensors(const std::filesystem::path& folder, TensorStore& store);

}  // namespace tokspur
