// What was found out about a GPU, kept in the user's cache folder until the GPU, its driver or our
// kernels change.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "backend/gpu/device.h"

namespace tokspur {

// The file FOLDER/TIER. Its first line has the format, with its version, and what the other lines
// are about.
class DeviceCacheFile {
 public:
  DeviceCacheFile(std::string_view folder, std::string_view format, std::string tier,
                  const DeviceFacts& facts);

  // The lines after the first, or none if they are about something else.
  std::vector<std::string> read() const;
  // If it cannot be written, the next start only finds out again.
  void write(const std::vector<std::string>& lines) const;

 private:
  std::string subject_;
  std::filesystem::path path_;
};

}  // namespace tokspur
