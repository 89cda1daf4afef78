// The whole model that `doctor` runs must pass on sound kernels, and notice wrong ones.
#include "runtime/model_check.h"

#include <gmock/gmock.h>

#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"

namespace tokspur {
namespace {

CheckResult whole_model_on(std::unique_ptr<Device> device) {
  static const ModelCheck kModel;
  Ledger ledger;
  return kModel.run(*make_gpu_backend(std::move(device), ledger), kGpuModelTolerance);
}

// With the kernel doing nothing in one of its dispatches, counted from the last.
std::string failure_without(std::string_view kernel, size_t from_last) {
  static emulator::Library library;
  static emulator::Kernel sound;
  static const emulator::Kernel* faulty;
  static size_t lost;
  static const emulator::Library kCounted = [] {
    emulator::Library counted = emulator::tensor_library();
    for (const auto& [name, entry] : counted) entry.dispatches = 0;
    EXPECT_EQ(whole_model_on(emulator::make_device(counted)).failure, "");
    return counted;
  }();
  library = kCounted;
  emulator::Kernel& entry = library.at(kernel);
  sound = entry;
  faulty = &entry;
  lost = 2 * entry.dispatches - from_last;
  entry.run = [](const Dispatch& dispatch, void* shared, emulator::ThreadPlace place) {
    if (faulty->dispatches != lost) sound.run(dispatch, shared, place);
  };
  return whole_model_on(emulator::make_device(library)).failure;
}

TEST(WholeModel, NoticesOneLostDispatch) {
  // The passes are two chunks, four steps, a verification, and one more step.
  EXPECT_THAT(failure_without("rope_and_write_kv_256", 3), testing::HasSubstr("after 65 tokens"));
  EXPECT_THAT(failure_without("step_delta_net", 3),
              testing::HasSubstr("other bytes from verifying"));
}

TEST(WholeModel, PassesOnTheDevice) {
  try {
    EXPECT_EQ(whole_model_on(open_gpu()).failure, "");
  } catch (const NoSuchGpu& error) {
    GTEST_SKIP() << error.what();
  }
}

}  // namespace
}  // namespace tokspur
