// The GPU back end against the reference: emulated in each Apple tier, and on this machine's GPU.
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "support/model_suite.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

BackendUnderTest on(const std::string& name, const std::function<std::unique_ptr<Device>()>& open,
                    SuiteSize size) {
  return {.name = name,
          .make = [open](Ledger& ledger) { return make_gpu_backend(open(), ledger); },
          .prefill = kGpuTolerances,
          .decode = kGpuTolerances,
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
