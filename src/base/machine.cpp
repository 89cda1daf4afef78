#include "base/machine.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#ifdef __APPLE__
#include <pthread/qos.h>
#include <sys/sysctl.h>

#include <chrono>
#include <cstdio>
#include <mutex>
#endif

namespace tokspur {
namespace {

// Of the first line "KEY : VALUE".
std::string value_in(const std::filesystem::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return "";
}

#ifdef __APPLE__
// No interface of the system tells High Power mode, so this runs a program, though not often.
std::string recent_power_mode() {
  static std::mutex mutex;
  static std::chrono::steady_clock::time_point stale_at;
  static std::string mode;
  const std::lock_guard lock(mutex);
  if (std::chrono::steady_clock::now() < stale_at) return mode;
  std::string settings(8192, '\0');
  if (FILE* output = popen("/usr/bin/pmset -g 2>/dev/null", "r")) {
    settings.resize(std::fread(settings.data(), 1, settings.size(), output));
    pclose(output);
  }
  stale_at = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  return mode = power_mode_in(settings);
}
#endif

}  // namespace

MachineReport machine_report() {
#ifdef __APPLE__
  std::array<char, 128> chip{};
  size_t size = chip.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", chip.data(), &size, nullptr, 0);
  xsw_usage swap{};
  size = sizeof swap;
  sysctlbyname("vm.swapusage", &swap, &size, nullptr, 0);
  return {chip.data(), swap.xsu_used, recent_power_mode()};
#else
  return linux_machine_report("/");
#endif
}

MachineReport linux_machine_report(const std::filesystem::path& root) {
  const auto memory = [&](std::string_view key) -> uint64_t {
    return std::strtoull(value_in(root / "proc/meminfo", key).c_str(), nullptr, 10) << 10;
  };
  const uint64_t swap = memory("SwapTotal");
  MachineReport report{value_in(root / "proc/cpuinfo", "model name"),
                       swap - std::min(swap, memory("SwapFree"))};
  std::ifstream(root / "sys/firmware/acpi/platform_profile") >> report.power_mode;
  return report;
}

// A Mac without High Power mode has the setting `lowpowermode`, and one with it `powermode`.
std::string power_mode_in(std::string_view settings) {
  constexpr std::array<const char*, 3> kModes = {"automatic", "low", "high"};
  std::istringstream words{std::string(settings)};
  for (std::string word; words >> word;) {
    size_t mode = 0;
    if ((word == "powermode" || word == "lowpowermode") && words >> mode && mode < kModes.size())
      return kModes[mode];
  }
  return "";
}

void prefer_fast_cores() {
#ifdef __APPLE__
  pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);
#endif
}

}  // namespace tokspur
