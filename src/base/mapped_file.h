// Whole files as read-only bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/mapping_guard.h"

namespace tokspur {

class MappedFile {
 public:
  // Throws FileError for anything but a readable regular file, or a link to one.
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {address_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(address_), size_}; }

  // Takes the pages under `part`, a range of bytes(), out of resident memory. They stay readable.
  void release(std::span<const std::byte> part) const;

  // Throws FileError if the file has been cut short or written to since it was opened. What was
  // read may then be wrong, and is zeros where the file has no bytes any more.
  void require_unchanged() const;

 private:
  std::filesystem::path path_;
  std::byte* address_ = nullptr;
  size_t size_ = 0;
  uint64_t inode_ = 0;
  std::filesystem::file_time_type written_;
  std::optional<MappingGuard> guard_;
};

std::string read_file(const std::filesystem::path& path);

}  // namespace tokspur
