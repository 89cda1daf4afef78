#include "base/system.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

namespace tokspur {

uint64_t machine_memory_bytes() {
  const auto physical = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(physical, control_group_memory_limit("/").value_or(physical));
}

std::optional<uint64_t> control_group_memory_limit(const std::filesystem::path& root) {
  std::optional<uint64_t> lowest;
  const auto visit = [&](const char* mount, std::filesystem::path group, const char* file) {
    for (;; group = group.parent_path()) {
      uint64_t limit = 0;  // "max", for no limit, fails to parse
      if (std::ifstream(root / mount / group.relative_path() / file) >> limit) {
        lowest = std::min(lowest.value_or(limit), limit);
      }
      if (!group.has_relative_path()) return;
    }
  };
  // Lines are "0::PATH" under version 2, and "N:memory:PATH" under version 1.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::")) {
      visit("sys/fs/cgroup", line.substr(3), "memory.max");
    } else if (const size_t at = line.find(":memory:"); at != std::string::npos) {
      visit("sys/fs/cgroup/memory", line.substr(at + 8), "memory.limit_in_bytes");
    }
  }
  return lowest;
}

uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return static_cast<uint64_t>(usage.ru_maxrss);
#else
  return static_cast<uint64_t>(usage.ru_maxrss) * 1024;
#endif
}

std::optional<std::filesystem::path> user_cache_folder() {
  const auto folder_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (const auto chosen = folder_in("XDG_CACHE_HOME"); chosen.is_absolute()) {
    return chosen / "tokspur";
  }
  const std::filesystem::path home = folder_in("HOME");
  if (!home.is_absolute()) return std::nullopt;
#ifdef __APPLE__
  return home / "Library/Caches/tokspur";
#else
  return home / ".cache/tokspur";
#endif
}

}  // namespace tokspur
