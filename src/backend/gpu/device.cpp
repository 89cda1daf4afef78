#include "backend/gpu/device.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace tokspur {

std::unique_ptr<Device> open_gpu() {
  std::string reason;
  for (const GpuRoute& route : gpu_routes()) {
    try {
      return route.open();
    } catch (const DeviceError& error) {
      reason = "no " + route.name + ": " + error.what();
    }
  }
  throw DeviceError(reason);
}

std::string_view kernel_hash() {
  return
#include "kernel_hash.inc"
      ;
}

double measure_copy_bandwidth(Device& device) {
  // Far larger than any cache, where the memory allows.
  const size_t bytes =
      std::min<size_t>(size_t{1} << 30, device.facts().memory_bytes / 8) / 4096 * 4096;
  constexpr int kSamples = 5;
  constexpr int kCopies = 8;
  const Slice both = device.allocate(2 * bytes);
  double best = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    device.finish();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCopies; ++i) device.copy(both.part(0, bytes), both.part(bytes, bytes));
    device.finish();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kCopies * static_cast<double>(bytes) / seconds.count());
  }
  device.release(both);
  return best;
}

}  // namespace tokspur
