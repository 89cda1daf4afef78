// Facts about the machine and this process, which each operating system gives in its own way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace tokspur {

// Physical memory, or the container's limit where that is lower.
uint64_t machine_memory_bytes();

// The lowest memory limit of this process's Linux control group and its ancestors, from /proc and
// /sys below `root`.
std::optional<uint64_t> control_group_memory_limit(const std::filesystem::path& root);

// This process's control group for memory and its ancestors, as folders that may not exist.
struct ControlGroup {
  std::filesystem::path folder;
  int version = 2;

  std::optional<uint64_t> limit() const;
};

std::vector<ControlGroup> control_groups(const std::filesystem::path& root);

// The memory that the system charges to this process now: its resident set on Linux, and its
// physical footprint on macOS.
uint64_t footprint_bytes();

// What malloc has handed out and not got back. 0 where the C library does not tell.
uint64_t heap_bytes();

// Has the heap keep little that is free. Call it before any thread starts.
void keep_heap_small();
// Gives the heap's free pages back to the system.
void trim_heap();

// The most that this process has had resident.
uint64_t peak_resident_bytes();

// The processor time that the calling thread has used.
double thread_seconds();

// A leading ~ is the home folder.
std::filesystem::path with_home_expanded(const std::filesystem::path& path);

// Ours, in $XDG_CACHE_HOME, or else in ~/Library/Caches on macOS and ~/.cache elsewhere. It may not
// exist yet. Nothing for a user who has no home.
std::optional<std::filesystem::path> user_cache_folder();

}  // namespace tokspur
