#include "backend/gpu/device.h"

#include <chrono>
#include <utility>

#include "base/at_scope_end.h"
#include "base/error.h"

namespace tokspur {

void Device::run_dispatch(const Dispatch& dispatch) {
  if (const auto found = barred_.find(dispatch.kernel); found != barred_.end())
    throw DeviceError(found->second);
  if (profiled_ != nullptr) mark_time();
  submit(dispatch);
  ++dispatch_count_;
  if (profiled_ == nullptr) return;
  mark_time();
  profiled_->push_back({std::string(dispatch.kernel), dispatch.grid});
}

void Device::upload_filled(Slice to, const Fill& fill) {
  std::vector<std::byte> bytes(to.bytes);
  fill(bytes);
  upload(to, bytes.data());
}

// Both count from the last interval, since work that threw may have left marks.
double Device::seconds_of(const std::function<void()>& queue) {
  TOKSPUR_ASSERT(profiled_ == nullptr);
  mark_time();
  queue();
  mark_time();
  return take_intervals().back();
}

std::vector<TimedDispatch> Device::profile(const std::function<void()>& queue) {
  std::vector<TimedDispatch> dispatches;
  profiled_ = &dispatches;
  const AtScopeEnd stop([&] { profiled_ = nullptr; });
  queue();
  mark_time();
  const std::vector<double> intervals = take_intervals();
  const size_t first = intervals.size() - 2 * dispatches.size();
  for (size_t i = 0; i < dispatches.size(); ++i) dispatches[i].seconds = intervals[first + 2 * i];
  return dispatches;
}

void Device::mark_time() {
  finish();
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  host_marks_.push_back(now.count());
}

std::vector<double> Device::take_intervals() {
  const std::vector<double> marks = std::exchange(host_marks_, {});
  std::vector<double> intervals;
  for (size_t i = 1; i < marks.size(); ++i) intervals.push_back(marks[i] - marks[i - 1]);
  return intervals;
}

std::unique_ptr<Device> open_gpu() {
  std::string reason;
  for (const DeviceTier& tier : device_tiers()) {
    try {
      return tier.open();
    } catch (const NoSuchGpu& error) {
      reason = "no " + tier.name + ": " + error.what();
    }
  }
  throw NoSuchGpu(reason);
}

std::string_view kernel_hash() {
  return
#include "kernel_hash.inc"
      ;
}

}  // namespace tokspur
