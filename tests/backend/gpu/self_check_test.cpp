// The check that `doctor` runs must pass on sound kernels, leave none out, and notice wrong ones.
#include "backend/check/self_check.h"

#include <gmock/gmock.h>

#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "base/error.h"

namespace tokspur {
namespace {

std::string failure_on(Device& device) {
  Ledger ledger;
  return first_failure(
      self_check(*make_gpu_backend(device, ledger), kGpuTolerances, device.facts().cores));
}

void expect_a_pass_that_runs_every_kernel(const emulator::Library& library) {
  for (const auto& [name, kernel] : library) kernel.dispatches = 0;
  EXPECT_EQ(failure_on(*emulator::make_device(library)), "");
  for (const auto& [name, kernel] : library) EXPECT_GT(kernel.dispatches, 0U) << name;
}

TEST(SelfCheck, RunsEveryKernelOfTheSimdgroupTier) {
  expect_a_pass_that_runs_every_kernel(emulator::simdgroup_library());
}

TEST(SelfCheck, RunsEveryKernelOfTheTensorTier) {
  expect_a_pass_that_runs_every_kernel(emulator::tensor_library());
}

TEST(SelfCheck, NamesEachOperatorThatHasAWrongKernel) {
  emulator::Library library = emulator::tensor_library();
  for (const char* name :
       {"embed_float32", "decode16_float32", "decode_attention_64", "gate_heads", "choose"}) {
    library.at(name).run = [](const Dispatch&, void*, emulator::ThreadPlace) {};
  }
  Ledger ledger;
  std::vector<std::string> failed;
  for (const CheckResult& result :
       self_check(*make_gpu_backend(emulator::make_device(library), ledger), kGpuTolerances)) {
    if (!result.failure.empty()) failed.push_back(result.name);
  }
  EXPECT_THAT(failed,
              testing::ElementsAre("embedding", "projection", "feed-forward", "attention",
                                   "Gated DeltaNet", "drafting", "products at any row count"));
}

TEST(SelfCheck, PassesOnTheDevice) {
  std::unique_ptr<Device> device;
  try {
    device = open_gpu();
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_EQ(failure_on(*device), "");
}

}  // namespace
}  // namespace tokspur
