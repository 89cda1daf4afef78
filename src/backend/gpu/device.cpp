#include "backend/gpu/device.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace tokspur {

#ifndef TOKSPUR_CUDA
std::unique_ptr<Device> open_gpu() {
#ifdef __APPLE__
  throw DeviceError("this version cannot use Apple GPUs yet");
#else
  throw DeviceError("this executable was built without the CUDA toolkit");
#endif
}
#endif

double measure_copy_bandwidth(Device& device) {
  // Far larger than any cache, where the memory allows.
  const size_t bytes = std::min<size_t>(size_t{1} << 30, device.memory_bytes() / 8) / 4096 * 4096;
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
