// A download in progress: a file that grows, and the checksum of what it holds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/descriptor.h"
#include "hub/checksum.h"
#include "hub/listing.h"

namespace tokspur {

// Everything here throws FileError.
class PartialFile {
 public:
  // Goes on from what an earlier attempt left at `path`.
  PartialFile(std::filesystem::path path, const RepositoryFile& wanted);

  uint64_t size() const { return size_; }
  bool is_wanted_file() const { return checksum_.hex() == wanted_.digest(); }

  void append(std::string_view bytes);
  void restart();
  // Puts it on the disk first, so that a power cut cannot leave a damaged file under that name.
  void move_to(const std::filesystem::path& destination);

 private:
  std::filesystem::path path_;
  RepositoryFile wanted_;
  Descriptor descriptor_;
  Checksum checksum_;
  uint64_t size_ = 0;
};

bool has_right_checksum(const std::filesystem::path& path, const RepositoryFile& wanted);

}  // namespace tokspur
