// The GPU back end against the reference: emulated in the best Apple tier, and on this machine's
// GPU. The other tiers differ only in kernels, which self_check_test.cpp runs.
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "support/model_suite.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

KernelConfig packed_if_possible(const MatmulShape& shape, const Stopwatch& /*stopwatch*/) {
  return configs_to_check(shape).back();
}

BackendUnderTest on(const std::string& name, const std::function<std::unique_ptr<Device>()>& open,
                    SuiteSize size, const Autotuner& autotuner = packed_if_possible) {
  return {.name = name,
          .make = [=](Ledger& ledger) { return make_gpu_backend(open(), ledger, autotuner); },
          .prefill = kGpuTolerances,
          .decode = kGpuTolerances,
          .phases_agree = false,
          .size = size};
}

std::unique_ptr<Device> open_emulator() {
  return emulator::make_device(emulator::tensor_library());
}

const auto kSubjects = testing::Values(on("emulator", open_emulator, SuiteSize::small),
                                       on("device", open_gpu, SuiteSize::full),
                                       on("device_untimed", open_gpu, SuiteSize::full, nullptr));

INSTANTIATE_TEST_SUITE_P(Gpu, OperatorSuite, kSubjects, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, ModelSuite, kSubjects, testing::PrintToStringParamName());

// At the shape of one of Qwen3.8-Flash-Next's experts.
TEST(GpuWeights, AreAtMostFifteenPercentLargerThanInTheFile) {
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_gpu_backend(open_emulator(), ledger);
  Random random(1);
  for (const TensorKind kind : all_tensor_kinds()) {
    const OwnedTensor weights = random_tensor(random, kind, 640, 2560);
    const std::unique_ptr<Matrix> matrix = backend->load_matrix({&weights.tensor, 1});
    const size_t percent = kind.type == TensorType::iq3_s ? 139 : 115;  // it becomes 4-bit codes
    EXPECT_LE(matrix->bytes(), weights.tensor.bytes() * percent / 100) << kind.name();
  }
}

TEST(SimdgroupTier, ABatchGivesEachSequenceWhatItGetsAlone) {
  Ledger ledger;
  expect_independent_segments(
      *make_gpu_backend(emulator::make_device(emulator::simdgroup_library()), ledger),
      SuiteSize::small, "qwen35moe");
}

}  // namespace
}  // namespace tokspur
