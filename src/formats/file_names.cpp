#include "formats/file_names.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  try {
    for (const std::filesystem::path& entry : std::filesystem::directory_iterator(folder)) {
      // macOS leaves a ._NAME beside each file that it copies to another kind of disk.
      if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
    }
  } catch (const std::filesystem::filesystem_error& error) {
    throw FileError(folder.string(), error.code().message());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

}  // namespace

bool is_present(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_directory(path, absent);
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder,
                                            std::string_view extension) {
  std::vector<std::filesystem::path> files = visible_entries(folder);
  std::erase_if(files, [&](const auto& file) { return file.extension() != extension; });
  return files;
}

std::vector<std::filesystem::path> folders_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> folders = visible_entries(folder);
  std::erase_if(folders, [](const auto& entry) { return !is_folder(entry); });
  return folders;
}

bool names_mtp_head(const std::filesystem::path& side, const std::filesystem::path& model) {
  const auto lower = [](std::string text) {
    for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return text;
  };
  if (model.extension() != ".gguf") {
    return side.extension() == ".safetensors" && lower(side).find("mtp") != std::string::npos;
  }
  const std::string name = lower(side.filename());
  if (!name.starts_with("mtp-") || !name.ends_with(".gguf")) return false;
  const size_t quant = name.rfind('-');
  return quant == 3 || lower(model.filename()).starts_with(name.substr(4, quant - 4));
}

std::optional<ShardName> ShardName::of(const std::filesystem::path& path) {
  constexpr size_t kSuffix = std::string_view("-00002-of-00003").size();
  const std::string stem = path.stem().string();
  if (stem.size() < kSuffix) return std::nullopt;
  ShardName name{.stem = stem.substr(0, stem.size() - kSuffix)};
  const char* suffix = stem.data() + name.stem.size();
  std::from_chars(suffix + 1, suffix + 6, name.number);
  std::from_chars(suffix + 10, suffix + 15, name.count);
  if (suffix != formatted("-{:05}-of-{:05}", name.number, name.count)) return std::nullopt;
  return name;
}

std::filesystem::path sibling_shard(const std::filesystem::path& shard, uint32_t number) {
  const ShardName name = ShardName::of(shard).value();
  return shard.parent_path() / formatted("{}-{:05}-of-{:05}{}", name.stem, number, name.count,
                                         shard.extension().string());
}

}  // namespace tokspur
