#include "cli/gpu_choice.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <optional>

#include "backend/gpu/gpu_backend.h"
#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/system.h"

namespace tokspur {
namespace {

// A file of two lines: what was checked, after the format's version, and then the verdict.
class KeptVerdict {
 public:
  KeptVerdict(std::string route, const DeviceFacts& facts)
      : subject_(formatted("tokspur check 1; {}; {}; kernels {}", facts.name, facts.driver,
                           kernel_hash())) {
    std::replace(route.begin(), route.end(), ' ', '-');
    if (const auto folder = user_cache_folder()) path_ = *folder / "checks" / route;
  }

  // The failure, which is empty for a pass; or nothing if this subject has no verdict.
  std::optional<std::string> read() const {
    std::ifstream file(path_);
    std::string subject;
    std::string verdict;
    if (!std::getline(file, subject) || subject != subject_ || !std::getline(file, verdict))
      return {};
    if (verdict == kPassed) return "";
    if (verdict.starts_with(kFailed)) return verdict.substr(kFailed.size());
    return {};
  }

  // If it cannot be written, the next start only checks again.
  void write(const std::string& failure) const {
    if (path_.empty()) return;
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    const std::filesystem::path partial = formatted("{}.{}", path_.string(), getpid());
    std::ofstream(partial) << subject_ << '\n'
                           << (failure.empty() ? kPassed : kFailed) << failure << '\n';
    std::filesystem::rename(partial, path_, ignored);
  }

 private:
  static constexpr std::string_view kPassed = "passed";
  static constexpr std::string_view kFailed = "failed: ";

  std::string subject_;
  std::filesystem::path path_;
};

// Returns the wrong answer, if any. A GPU that fails outright may work the next time, so that is
// thrown and not kept.
std::string check_device(Device& device, Recheck recheck, RouteVerdict& verdict) {
  const KeptVerdict kept(verdict.route, device.facts());
  if (const auto failure = recheck == Recheck::if_changed ? kept.read() : std::nullopt) {
    return failure->empty() ? "" : *failure + "; `tokspur doctor` checks again";
  }
  log_line(formatted("checking the kernels on {}", device.facts().name));
  Ledger ledger;
  verdict.checks =
      self_check(*make_gpu_backend(device, ledger), kGpuTolerances, device.facts().cores);
  std::string failure = first_failure(verdict.checks);
  kept.write(failure);
  return failure;
}

}  // namespace

std::string GpuChoice::refusals() const {
  std::string text;
  for (const RouteVerdict& verdict : verdicts) {
    if (verdict.why_not.empty()) continue;
    text += formatted("{}no {}: {}", text.empty() ? "" : "; ", verdict.route, verdict.why_not);
  }
  return text;
}

GpuChoice choose_gpu(Recheck recheck) {
  GpuChoice choice;
  for (const GpuRoute& route : gpu_routes()) {
    RouteVerdict& verdict = choice.verdicts.emplace_back(RouteVerdict{route.name});
    try {
      std::unique_ptr<Device> device = route.open();
      verdict.why_not = check_device(*device, recheck, verdict);
      if (verdict.why_not.empty()) choice.device = std::move(device);
    } catch (const Error& error) {
      verdict.why_not = error.what();
    }
    if (choice.device != nullptr) break;
  }
  return choice;
}

}  // namespace tokspur
