// Facts about the machine and this process, which each operating system gives in its own way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tokspur {

// Physical memory, or the container's limit where that is lower.
uint64_t machine_memory_bytes();

// The lowest memory limit of this process's Linux control group and its ancestors, from /proc and
// /sys below `root`.
std::optional<uint64_t> control_group_memory_limit(const std::filesystem::path& root);

// The most that this process has had resident.
uint64_t peak_resident_bytes();

// Ours, in $XDG_CACHE_HOME, or else in ~/Library/Caches on macOS and ~/.cache elsewhere. It may not
// exist yet. Nothing for a user who has no home.
std::optional<std::filesystem::path> user_cache_folder();

}  // namespace tokspur
