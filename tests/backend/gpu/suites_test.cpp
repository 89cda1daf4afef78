// The GPU back end against the reference: emulated in each Apple tier, and on this machine's GPU.
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "support/model_suite.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

// Rounding to bfloat16 costs 0.0017 of a value, in the root mean square, and independent roundings
// add in squares. A product makes four (input, scales, offsets, weights). Attention adds values and
// their weights, and queries and keys, which count four times each under scores with a deviation
// of 2. The largest of some 10^5 errors stays within six deviations. A narrow feed-forward layer
// has heavier tails: with its roundings simulated at a width of 32, the largest error is about 0.05
// in one run of 100.
constexpr Tolerances kBfloat{
    .project = 0.0204, .attend = 0.038, .delta_net = 0.0204, .feed_forward = 0.05};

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

const auto kSubjects = testing::Values(emulated("simdgroup", emulator::simdgroup_library),
                                       emulated("tensor", emulator::tensor_library),
                                       on("device", open_gpu, SuiteSize::full));

INSTANTIATE_TEST_SUITE_P(Gpu, OperatorSuite, kSubjects, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, ModelSuite, kSubjects, testing::PrintToStringParamName());

}  // namespace
}  // namespace tokspur
