// What else bears on this machine's speed, for reports.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace tokspur {

// Text that the system does not give is empty.
struct MachineReport {
  std::string chip;
  uint64_t swap_used_bytes = 0;  // by all processes
  std::string power_mode;        // "low", "automatic" or "high" on macOS; Linux's platform profile
};

// The power mode may be ten seconds old.
MachineReport machine_report();

// From /proc and /sys below `root`.
MachineReport linux_machine_report(const std::filesystem::path& root);
// From what macOS's `pmset -g` prints.
std::string power_mode_in(std::string_view settings);

// Tells macOS that a user waits for this thread, which keeps it off the efficiency cores while a
// faster one is free. Does nothing elsewhere.
void prefer_fast_cores();

}  // namespace tokspur
