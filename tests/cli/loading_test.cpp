#include "cli/loading.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "support/gguf_writer.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using testing::HasSubstr;

// A GPU on which nothing can be allocated.
class BrokenDevice final : public Device {
 public:
  explicit BrokenDevice(uint64_t memory) : facts_{.name = "broken", .memory_bytes = memory} {}

  const DeviceFacts& facts() const override { return facts_; }
  Slice allocate(size_t /*bytes*/) override { throw DeviceError("it fell off the bus"); }
  void release(Slice /*allocation*/) noexcept override {}
  void upload(Slice /*to*/, const void* /*from*/) override {}
  void download(void* /*to*/, Slice /*from*/) override {}
  void copy(Slice /*to*/, Slice /*from*/) override {}
  void submit(const Dispatch& /*dispatch*/) override {}
  void finish() override {}

 private:
  DeviceFacts facts_;
};

GpuChoice broken_gpu(uint64_t memory) {
  return {std::make_unique<BrokenDevice>(memory), {{"a route"}}};
}

TEST(LoadedModel, LeavesTheGpuForTheCpuOnlyUnderAutoAndSaysWhy) {
  const TemporaryFolder folder;
  const ModelFiles files(folder.write("m.gguf", random_gguf_model("qwen35", 256).file()));
  for (const auto& [memory, reason] :
       {std::pair(1 << 10, "does not fit the GPU"), std::pair(1 << 30, "fell off the bus")}) {
    testing::internal::CaptureStderr();
    LoadedModel loaded(files, {.threads = 1}, broken_gpu(memory));
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(reason));
    EXPECT_EQ(loaded.gpu(), nullptr);
    EXPECT_EQ(loaded.gpu_choice().tier(), "CPU");
    EXPECT_THAT(loaded.gpu_choice().reason(), HasSubstr(reason));
    EXPECT_TRUE(loaded.gpu_choice().is_fallback());
    EXPECT_THAT(loaded.model().backend().description(), HasSubstr("CPU"));
    EXPECT_THROW(LoadedModel(files, {.device = DeviceChoice::gpu}, broken_gpu(memory)), Error);
  }
}

}  // namespace
}  // namespace tokspur
