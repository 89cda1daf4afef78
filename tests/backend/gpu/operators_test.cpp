// The GPU back end against the reference: emulated in each Apple tier, and on this machine's GPU.
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

// Rounding to bfloat16 costs 0.0017 of a value, in the root mean square, and independent roundings
// add in squares. A product makes three (input, scales, weights) and attention seven; the largest
// of some 10^5 errors stays within six deviations. A narrow feed-forward layer has heavier tails:
// with its nine roundings simulated at a width of 32, the largest error is below 0.05 in 99 runs of
// 100.
constexpr Tolerances kBfloat{
    .project = 0.018, .attend = 0.027, .delta_net = 0.018, .feed_forward = 0.05};

BackendUnderTest on(const std::string& name, const std::function<std::unique_ptr<Device>()>& open,
                    SuiteSize size) {
  return {.name = name,
          .make = [open](Ledger& ledger) { return make_gpu_backend(open(), ledger); },
          .prefill = kBfloat,
          .decode = kBfloat,
          .phases_agree = false,
          .size = size};
}

BackendUnderTest emulated(const std::string& name, const emulator::Library& (*library)()) {
  return on(name, [library] { return emulator::make_device(library()); }, SuiteSize::small);
}

INSTANTIATE_TEST_SUITE_P(Gpu, OperatorSuite,
                         testing::Values(emulated("simdgroup", emulator::simdgroup_library),
                                         emulated("tensor", emulator::tensor_library),
                                         on("device", open_gpu, SuiteSize::full)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tokspur
