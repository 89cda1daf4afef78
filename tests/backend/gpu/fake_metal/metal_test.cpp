// The Metal host code, over the fake Metal.
#include <gmock/gmock.h>

#include <cstdlib>

#include "backend/check/random_tensors.h"
#include "backend/gpu/fake_metal/fake_metal.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/gpu/metal/heartbeat.h"
#include "base/error.h"
#include "support/same_bytes.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Only a fault makes it wait long.
bool soon(const std::function<bool()>& holds) {
  for (int i = 0; i < 1000 && !holds(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return holds();
}

class Metal : public testing::Test {
 protected:
  void SetUp() override {
    fake_metal::counts() = {.live_buffers = fake_metal::counts().live_buffers};
  }
  void TearDown() override { unsetenv("FAKE_METAL_FAILURE"); }

  // `rows` rows of attention at `position`, with every page the same one.
  void attend(uint32_t position, uint32_t rows, Phase phase) {
    const std::vector<Slice> pages((position + rows) / kPageTokens + 1, page_->all());
    const Activations mixed =
        backend_->attention(layer_, {projected_->all().as<float>(), rows, kShape.projected_width()},
                            {phase, {{.rows = rows, .pages = pages, .position = position}}});
    backend_->matmul(*layer_.output, mixed,
                     Epilogue::add_to({x_->all().as<float>(), rows, kHidden}), phase);
  }

  static constexpr AttentionShape kShape{8, 1, 64, 64};
  static constexpr uint32_t kHidden = 32;
  static constexpr size_t kMostRows = 2048;
  Ledger ledger_;
  std::unique_ptr<Backend> backend_ = make_gpu_backend(open_gpu(), ledger_);
  Random random_{1};
  Attention layer_ =
      random_attention(*backend_, random_, kShape, false, {TensorType::q8_0}, kHidden);
  std::unique_ptr<Buffer> page_ = backend_->allocate(backend_->page_bytes(kShape), Use::kv_pages);
  std::unique_ptr<Buffer> projected_ =
      uploaded(*backend_, random_.normals(kMostRows* kShape.projected_width(), 1));
  std::unique_ptr<Buffer> x_ =
      backend_->allocate(sizeof(float) * kMostRows * kHidden, Use::scratch);
  TemporaryFolder folder_;
};

TEST_F(Metal, ADecodeStepSleepsOnceAndKeepsItsCommandBuffersShort) {
  for (int layer = 0; layer < 170; ++layer) attend(layer % 2 * kPageTokens, 1, Phase::decode);
  backend_->finish();
  EXPECT_EQ(fake_metal::counts().sleeps, 1U);
  EXPECT_EQ(fake_metal::counts().most_dispatches, 64U);
}

TEST_F(Metal, PrefillAttentionIsCutFinerWithDepth) {
  setenv("FAKE_METAL_FAILURE", folder_.path().c_str(), 1);  // so that the emulator need not run it
  attend(250000, kMostRows, Phase::prefill);
  EXPECT_EQ(fake_metal::counts().most_attention_groups, 58U);  // 240 GFLOP
  attend(130000, kMostRows, Phase::prefill);
  EXPECT_EQ(fake_metal::counts().most_attention_groups, 110U);
  attend(0, kMostRows, Phase::prefill);
  EXPECT_EQ(fake_metal::counts().most_attention_groups, 256U);  // all of them
  EXPECT_THROW(backend_->finish(), DeviceError);
}

TEST_F(Metal, DeepVerificationsDoNotShareACommandBuffer) {
  setenv("FAKE_METAL_FAILURE", folder_.path().c_str(), 1);
  for (int layer = 0; layer < 3; ++layer) attend(250000, kMaxDecodeRows, Phase::decode);
  EXPECT_EQ(fake_metal::counts().most_attention_groups, 32U * 64);  // one layer's
  EXPECT_THROW(backend_->finish(), DeviceError);
}

TEST_F(Metal, AnUploadWaitsItsTurn) {
  const Slice first = x_->all().part(0, sizeof(float));
  const Slice second = x_->all().part(64, sizeof(float));
  const std::vector<float> values = {1, 2};
  backend_->upload(first, values.data());
  backend_->copy(second, first);
  backend_->upload(first, &values[1]);
  EXPECT_EQ(downloaded(*backend_, second), std::vector<float>{1});
  EXPECT_EQ(downloaded(*backend_, first), std::vector<float>{2});
}

TEST_F(Metal, ResidencyIsRequestedAgainWhileNothingRuns) {
  attend(0, 1, Phase::decode);
  backend_->finish();
  const size_t before = fake_metal::residency_requests();
  EXPECT_TRUE(soon([&] { return fake_metal::residency_requests() > before + 1; }));
}

TEST(Heartbeat, RestsWhenIdleAndStartsAgain) {
  std::atomic<int> beats = 0;
  std::atomic<int> rests = 0;
  metal::Heartbeat heartbeat(
      std::chrono::milliseconds(1), std::chrono::milliseconds(20), [&] { ++beats; },
      [&] { ++rests; });
  for (const int round : {1, 2}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(beats, 0);
    heartbeat.note_use();
    ASSERT_TRUE(soon([&] { return rests == round; }));
    EXPECT_GT(beats.exchange(0), 0);
  }
}

TEST_F(Metal, WorkAfterAFailedCommandBufferIsRight) {
  const auto result = [&] {
    const Slice row = x_->all().part(0, sizeof(float) * kHidden);
    backend_->upload(row, std::vector<float>(kHidden).data());
    attend(0, 1, Phase::decode);
    return downloaded(*backend_, row);
  };
  const std::vector<float> want = result();
  setenv("FAKE_METAL_FAILURE", folder_.path().c_str(), 1);
  attend(0, 1, Phase::decode);
  const std::unique_ptr<Buffer> old_page =
      std::exchange(page_, backend_->allocate(page_->all().bytes, Use::kv_pages));
  EXPECT_THAT(result, ThrowsMessage<DeviceError>(HasSubstr("Impacting Interactivity")));
  unsetenv("FAKE_METAL_FAILURE");
  EXPECT_TRUE(same_bytes(result(), want, kHidden));
  // The upload of the new page's address was lost, and must have been made again.
  EXPECT_EQ(downloaded(*backend_, page_->all()), downloaded(*backend_, old_page->all()));
}

TEST_F(Metal, APageOutlivesTheWorkThatReadsItAndNoLonger) {
  attend(0, 1, Phase::decode);
  const size_t before = fake_metal::counts().live_buffers;
  page_.reset();
  EXPECT_EQ(fake_metal::counts().live_buffers, before);
  backend_->finish();
  EXPECT_EQ(fake_metal::counts().live_buffers, before - 1);
}

TEST_F(Metal, ABufferBeyondTheLargestIsRefused) {
  EXPECT_THROW(backend_->allocate(size_t{1} << 30, Use::weights), MemoryError);
}

TEST(MetalTiers, SayWhyTheyAreClosed) {
  const auto refusal = [](const char* machine, size_t route) -> std::string {
    setenv("FAKE_METAL", machine, 1);
    std::string reason;
    try {
      device_tiers().at(route).open();
    } catch (const DeviceError& error) {
      reason = error.what();
    }
    unsetenv("FAKE_METAL");
    return reason;
  };
  EXPECT_EQ(refusal("", 0), "");
  EXPECT_THAT(refusal("m1", 0), HasSubstr("M5"));
  EXPECT_THAT(refusal("m1", 1), HasSubstr("M5"));
  EXPECT_EQ(refusal("m1", 2), "");
  EXPECT_EQ(refusal("old-sdk", 0), "");
  EXPECT_THAT(refusal("macos-26.2", 0), HasSubstr("macOS 26.4"));
  EXPECT_THAT(refusal("macos-14", 2), HasSubstr("macOS 15"));
  EXPECT_THAT(refusal("tensor-compile-error", 1), HasSubstr("no member named 'tensor_ops'"));
  EXPECT_THAT(refusal("packed-compile-error", 0), HasSubstr("unlowered function"));
  EXPECT_EQ(refusal("packed-compile-error", 1), "");
}

}  // namespace
}  // namespace tokspur
