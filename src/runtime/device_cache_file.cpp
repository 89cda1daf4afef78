#include "runtime/device_cache_file.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/format.h"
#include "base/system.h"

namespace tokspur {

DeviceCacheFile::DeviceCacheFile(std::string_view folder, std::string_view format, std::string tier,
                                 const DeviceFacts& facts)
    : subject_(
          formatted("{}; {}; {}; kernels {}", format, facts.name, facts.driver, kernel_hash())) {
  std::replace(tier.begin(), tier.end(), ' ', '-');
  if (const auto cache = user_cache_folder()) path_ = *cache / folder / tier;
}

std::vector<std::string> DeviceCacheFile::read() const {
  std::ifstream file(path_);
  std::string line;
  if (!std::getline(file, line) || line != subject_) return {};
  std::vector<std::string> lines;
  while (std::getline(file, line)) lines.push_back(line);
  return lines;
}

void DeviceCacheFile::write(const std::vector<std::string>& lines) const {
  if (path_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(path_.parent_path(), ignored);
  const std::filesystem::path partial = formatted("{}.{}", path_.string(), getpid());
  std::ofstream file(partial);
  file << subject_ << '\n';
  for (const std::string& line : lines) file << line << '\n';
  file.close();
  if (file) std::filesystem::rename(partial, path_, ignored);
  std::filesystem::remove(partial, ignored);
}

}  // namespace tokspur
