#include "backend/gpu/limits.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

class Allocation {
 public:
  Allocation(Device& device, size_t bytes)
      : device_(device), all_(device.allocate(bytes, Use::scratch)) {}
  ~Allocation() { device_.release(all_); }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  Slice all() const { return all_; }

 private:
  Device& device_;
  Slice all_;
};

double best_seconds(Device& device, const std::function<void()>& submit) {
  double best = std::numeric_limits<double>::infinity();
  for (int sample = 0; sample < 5; ++sample) best = std::min(best, device.seconds_of(submit));
  return best;
}

}  // namespace

double measure_copy_bandwidth(Device& device) {
  // Far larger than any cache, where the memory allows.
  const size_t bytes =
      std::min<size_t>(size_t{1} << 30, device.facts().memory_bytes / 8) / 4096 * 4096;
  constexpr int kCopies = 8;
  const Allocation both(device, 2 * bytes);
  return 2.0 * kCopies * static_cast<double>(bytes) / best_seconds(device, [&] {
           for (int i = 0; i < kCopies; ++i)
             device.copy(both.all().part(0, bytes), both.all().part(bytes, bytes));
         });
}

double measure_matrix_rate(Device& device) {
  const std::vector<uint16_t> ones(size_t{16} * 32, float_to_bf16(1));
  const Allocation activations(device, ones.size() * sizeof(uint16_t));
  device.upload(activations.all(), ones.data());
  const Grid grid{kPeakThreads, 8 * device.facts().cores, 1, true};
  std::vector<float> sums(size_t{grid.threads} * grid.x);
  const Allocation out(device, sums.size() * sizeof(float));

  // Long enough to hide the launch, and short enough for the sums to stay exact.
  PeakArgs arguments{1};
  double seconds = 0;
  for (;; arguments.rounds *= 4) {
    seconds = best_seconds(device, [&] {
      device.run(device.facts().is_hopper ? "multiply_at_hopper_peak" : "multiply_at_peak", grid,
                 arguments, {activations.all().address, out.all().address});
    });
    if (seconds > 0.003 || arguments.rounds >= 1U << 16) break;
  }
  device.download(sums.data(), out.all());
  const auto wanted = static_cast<float>(kPeakSums * 8 * 32 * arguments.rounds);
  if (std::any_of(sums.begin(), sums.end(), [&](float sum) { return sum != wanted; })) {
    throw DeviceError("the matrix primitive gave wrong sums of ones");
  }
  return 2.0 * wanted * static_cast<double>(sums.size()) / seconds;
}

}  // namespace tokspur
