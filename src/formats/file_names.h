// Finding a model's files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokspur {

// True for a dangling link too, so that opening it names the fault.
bool is_present(const std::filesystem::path& path);

bool is_folder(const std::filesystem::path& path);

// The folder's files with that extension, but for hidden ones, in order of name. Throws FileError.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder,
                                            std::string_view extension);
// Likewise its folders.
std::vector<std::filesystem::path> folders_in(const std::filesystem::path& folder);

// Whether a path within a repository or a folder is that of a side file with the MTP head for
// `model`, a GGUF file or a folder of safetensors: mtp-MODEL-QUANT.gguf, or safetensors with "mtp"
// in their path.
bool names_mtp_head(const std::filesystem::path& side, const std::filesystem::path& model);

// A name of the form STEM-00002-of-00003.EXTENSION.
struct ShardName {
  std::string stem;
  uint32_t number = 0;  // from 1
  uint32_t count = 0;

  static std::optional<ShardName> of(const std::filesystem::path& path);
};

// The path of another shard, beside this one's name even if that is a link.
std::filesystem::path sibling_shard(const std::filesystem::path& shard, uint32_t number);

}  // namespace tokspur
