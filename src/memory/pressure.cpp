#include "memory/pressure.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/system.h"

#ifdef __APPLE__
#include <dispatch/dispatch.h>
#endif

namespace tokspur {
namespace {

// The word after the one that starts a line.
std::string word_after(const std::filesystem::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string first, second; lines >> first >> second;) {
    if (first == key) return second;
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return "";
}

uint64_t number_after(const std::filesystem::path& file, std::string_view key) {
  return std::strtoull(word_after(file, key).c_str(), nullptr, 10);
}

// The machine, or a control group.
struct MemoryPool {
  uint64_t size = 0;       // 0 if it has no limit
  uint64_t available = 0;  // free, or holding files that can be read again
  std::filesystem::path stall_file;

  // Whether some tasks ("some") or all ("full") waited for memory for one of the last ten seconds.
  bool stalls(std::string_view which) const {
    constexpr std::string_view kAverage = "avg10=";
    const std::string word = word_after(stall_file, which);
    return word.starts_with(kAverage) && std::strtol(&word[kAverage.size()], nullptr, 10) >= 10;
  }

  // Stalls alone are never critical: they may be those of a neighbour at a limit of its own.
  Pressure pressure() const {
    if (available < std::min<uint64_t>(size / 50, 512 << 20)) return Pressure::critical;
    if (available < size / 8 && stalls("full")) return Pressure::critical;
    if (available < std::min<uint64_t>(size / 20, uint64_t{2} << 30)) return Pressure::warning;
    return stalls("some") ? Pressure::warning : Pressure::normal;
  }
};

class LinuxPressure final : public PressureSource {
 public:
  explicit LinuxPressure(const std::filesystem::path& root)
      : proc_(root / "proc"), groups_(control_groups(root)) {}

  Pressure read() override {
    const MemoryPool machine = {number_after(proc_ / "meminfo", "MemTotal:") << 10,
                                number_after(proc_ / "meminfo", "MemAvailable:") << 10,
                                proc_ / "pressure/memory"};
    Pressure worst = machine.pressure();
    for (const ControlGroup& group : groups_) {
      const std::optional<uint64_t> limit = group.limit();
      if (limit && *limit < machine.size)
        worst = std::max(worst, pool_of(group, *limit).pressure());
    }
    return worst;
  }

 private:
  static MemoryPool pool_of(const ControlGroup& group, uint64_t limit) {
    const bool old = group.version == 1;
    uint64_t used = 0;
    std::ifstream(group.folder / (old ? "memory.usage_in_bytes" : "memory.current")) >> used;
    for (const std::string kind : {"active_file", "inactive_file"}) {
      const std::string key = old ? "total_" + kind : kind;
      used -= std::min(used, number_after(group.folder / "memory.stat", key));
    }
    return {limit, limit - std::min(limit, used), group.folder / "memory.pressure"};
  }

  std::filesystem::path proc_;
  std::vector<ControlGroup> groups_;
};

#ifdef __APPLE__
class DispatchPressure final : public PressureSource {
 public:
  DispatchPressure() {
    dispatch_set_context(source_, this);
    dispatch_source_set_event_handler_f(source_, [](void* context) {
      auto& self = *static_cast<DispatchPressure*>(context);
      const uintptr_t levels = dispatch_source_get_data(self.source_);
      self.latest_ = (levels & DISPATCH_MEMORYPRESSURE_NORMAL) != 0     ? Pressure::normal
                     : (levels & DISPATCH_MEMORYPRESSURE_CRITICAL) != 0 ? Pressure::critical
                                                                        : Pressure::warning;
    });
    dispatch_resume(source_);
  }

  ~DispatchPressure() override {
    dispatch_source_cancel(source_);
    dispatch_sync_f(queue_, nullptr, [](void*) {});  // waits for a handler that has started
    dispatch_release(source_);
    dispatch_release(queue_);
  }

  Pressure read() override { return latest_; }

 private:
  dispatch_queue_t queue_ = dispatch_queue_create("tokspur.pressure", DISPATCH_QUEUE_SERIAL);
  dispatch_source_t source_ =
      dispatch_source_create(DISPATCH_SOURCE_TYPE_MEMORYPRESSURE, 0,
                             DISPATCH_MEMORYPRESSURE_NORMAL | DISPATCH_MEMORYPRESSURE_WARN |
                                 DISPATCH_MEMORYPRESSURE_CRITICAL,
                             queue_);
  std::atomic<Pressure> latest_ = Pressure::normal;
};
#endif

}  // namespace

std::string_view name_of(Pressure pressure) {
  constexpr std::array<std::string_view, 3> kNames = {"normal", "warning", "critical"};
  return kNames[static_cast<size_t>(pressure)];
}

std::unique_ptr<PressureSource> system_pressure() {
#ifdef __APPLE__
  return std::make_unique<DispatchPressure>();
#else
  return linux_pressure("/");
#endif
}

std::unique_ptr<PressureSource> linux_pressure(const std::filesystem::path& root) {
  return std::make_unique<LinuxPressure>(root);
}

}  // namespace tokspur
