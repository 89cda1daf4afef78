// Variants are timed soundly and chosen soundly, and their dispatches fit the GPU.
#include <gmock/gmock.h>

#include "backend/check/moe_checks.h"
#include "backend/check/operator_checks.h"
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/fastest_config.h"
#include "backend/gpu/gpu_backend.h"

namespace tokspur {
namespace {

using testing::Contains;
using testing::Not;
using testing::StartsWith;

// Runs nothing. Its clock takes a millisecond for each dispatch, but three while it is cold.
class ScriptedGpu final : public Device {
 public:
  explicit ScriptedGpu(KernelSet kernels, double dispatch_flops = 4e11)
      : facts_{.cores = 2, .kernels = kernels, .dispatch_flops = dispatch_flops} {}

  const DeviceFacts& facts() const override { return facts_; }
  Slice allocate(size_t bytes, Use use) override { return memory_->allocate(bytes, use); }
  void release(Slice allocation) noexcept override { memory_->release(allocation); }
  void upload(Slice to, const void* from) override { memory_->upload(to, from); }
  void download(void* to, Slice from) override { memory_->download(to, from); }
  void copy(Slice to, Slice from) override { memory_->copy(to, from); }
  void finish() override {}
  void submit(const Dispatch& dispatch) override {
    clock_ += clock_ < kColdSeconds ? 3e-3 : 1e-3;
    kernels.emplace_back(dispatch.kernel);
    grids.push_back(dispatch.grid);
  }

  std::vector<std::string> kernels;
  std::vector<Grid> grids;

 private:
  static constexpr double kColdSeconds = 0.05;

  void mark_time() override { marks_.push_back(clock_); }
  std::vector<double> take_intervals() override {
    const std::vector<double> marks = std::exchange(marks_, {});
    return {marks.at(1) - marks.at(0)};
  }

  DeviceFacts facts_;
  std::unique_ptr<Device> memory_ = emulator::make_device(emulator::simdgroup_library());
  double clock_ = 0;
  std::vector<double> marks_;
};

// Loads an MLX matrix of 256 columns, and lets `use` time it.
void with_stopwatch(Device& device, uint32_t rows,
                    const std::function<void(const Stopwatch&)>& use) {
  Ledger ledger;
  const auto backend =
      make_gpu_backend(device, ledger, [&](const MatmulShape& shape, const Stopwatch& stopwatch) {
        EXPECT_EQ(shape.name, "affine4 " + std::to_string(rows) + "x256");
        use(stopwatch);
        return KernelConfig();
      });
  Random random(1);
  const auto matrix = random_matrix(*backend, random, {TensorType::affine4}, rows, 256);
  EXPECT_EQ(ledger.used(), ledger.used(Use::weights));
}

TEST(Stopwatch, RunsTheVariantAndLeavesNoMemoryBehind) {
  const emulator::Kernel& kernel = emulator::tensor_library().at("packed16_affine4_b64");
  const size_t before = kernel.dispatches;
  with_stopwatch(*emulator::make_device(emulator::tensor_library()), 64, [](const Stopwatch& time) {
    EXPECT_GT(time(Variant::packed16, Phase::decode, 8), 0);
  });
  EXPECT_GT(kernel.dispatches, before);
}

TEST(Stopwatch, ReadsTheClockOfAWarmGpu) {
  ScriptedGpu gpu(KernelSet::packed);
  with_stopwatch(gpu, 64, [](const Stopwatch& time) {
    EXPECT_NEAR(time(Variant::packed8, Phase::decode, 8), 1e-3, 1e-9);
  });
}

TEST(Stopwatch, TimesAFullChunkOnNoMoreRowsThanADispatchMayHold) {
  constexpr double kCap = 2.0 * 2048 * 256 * 256;
  ScriptedGpu gpu(KernelSet::tensor, kCap);
  with_stopwatch(gpu, 1024, [](const Stopwatch& time) {
    EXPECT_NEAR(time(Variant::prefill_direct, Phase::prefill, 2048), 1e-3, 1e-9);
  });
  EXPECT_EQ(gpu.grids.back().x, 2048 / 64);
  EXPECT_EQ(gpu.grids.back().work.flops, kCap);
}

TEST(Stopwatch, DeclinesWorkThatWouldRunLong) {
  ScriptedGpu gpu(KernelSet::tensor);
  with_stopwatch(gpu, 64, [&](const Stopwatch& time) {
    time(Variant::serial8, Phase::prefill, 8);
    const size_t before = gpu.kernels.size();
    EXPECT_TRUE(std::isinf(time(Variant::prefill_direct, Phase::prefill, 2048)));
    EXPECT_EQ(gpu.kernels.size(), before);
  });
}

// The 27B's down matrix on an M5 Max or, with that kernel set, on an earlier Max or an H100.
MatmulShape down_matrix(KernelSet kernels) {
  const uint32_t cores = kernels == KernelSet::cuda ? 132 : 40;
  return {"", 320, 136, kernels, cores, variants_in({.kernels = kernels}, true)};
}

using Microseconds = std::map<std::pair<Variant, uint32_t>, double>;

// Each matmul takes 100 us, but for those listed by variant and token count.
KernelConfig fastest_of(const MatmulShape& shape, const Microseconds& listed) {
  const KernelConfig config = fastest_config(shape, [&](Variant variant, Phase, uint32_t tokens) {
    const auto found = listed.find({variant, tokens});
    return (found != listed.end() ? found->second : 100) * 1e-6;
  });
  EXPECT_TRUE(KernelConfig::parse(config.text(), shape)) << config.text();
  return config;
}

TEST(FastestConfig, TakesAClearWinnerInEachRange) {
  using enum Variant;
  const MatmulShape shape = down_matrix(KernelSet::cuda);
  EXPECT_EQ(fastest_of(shape, {{{decode16, 8}, 98}}).text(), KernelConfig().text());
  EXPECT_EQ(
      fastest_of(shape,
                 {{{decode32, 16}, 90}, {{prefill_wide, 64}, 90}, {{prefill_narrow, 2048}, 90}})
          .text(),
      "usual usual usual usual decode32 usual usual usual prefill_wide usual prefill_narrow");
}

TEST(FastestConfig, KeepsAPhaseInOneRounding) {
  using enum Variant;
  const MatmulShape shape = down_matrix(KernelSet::packed);
  EXPECT_EQ(fastest_of(shape, {{{tensor16, 8}, 90}, {{packed32, 32}, 50}}).text(),
            KernelConfig().text());
  const KernelConfig config =
      fastest_of(shape, {{{tensor16, 8}, 50}, {{packed32, 32}, 80}, {{packed32, 2048}, 50}});
  for (uint32_t tokens = 1; tokens <= 4096; ++tokens) {
    ASSERT_EQ(config.variant_for(shape, Phase::decode, tokens), tensor16);
    ASSERT_EQ(spec_of(config.variant_for(shape, Phase::prefill, tokens)).rounding,
              Rounding::packed);
  }
}

TEST(FastestConfig, LeavesUntimedRangesToTheWinningRounding) {
  const MatmulShape shape = down_matrix(KernelSet::packed);
  const KernelConfig config = fastest_config(shape, [](Variant variant, Phase, uint32_t tokens) {
    if (tokens > 64) return std::numeric_limits<double>::infinity();
    return spec_of(variant).rounding == Rounding::packed ? 1e-4 : 2e-4;
  });
  EXPECT_EQ(config.variant_for(shape, Phase::prefill, 2048), Variant::packed32);
}

TEST(FastestConfig, NeverLeavesAnAppleGpusCoresIdleOnAShortAppend) {
  for (const KernelSet kernels : {KernelSet::simdgroup, KernelSet::tensor, KernelSet::packed}) {
    for (const uint32_t tiles : {128, 320, 2176}) {
      MatmulShape shape = down_matrix(kernels);
      shape.tiles = tiles;
      const KernelConfig config =
          fastest_config(shape, [&](Variant variant, Phase phase, uint32_t tokens) {
            return 1e-9 * threadgroups_for(variant, shape, phase, tokens);
          });
      const Variant chosen = config.variant_for(shape, Phase::prefill, 16);
      EXPECT_GE(threadgroups_for(chosen, shape, Phase::prefill, 16), 160) << tiles;
    }
  }
}

TEST(UsualVariant, ReadsTheWeightsOnceForUpToItsWidestTile) {
  using enum Variant;
  const auto for_decode = [](KernelSet kernels) {
    std::vector<Variant> variants;
    for (const uint32_t tokens : {1, 2, 8, 16, 32, 64})
      variants.push_back(KernelConfig().variant_for(down_matrix(kernels), Phase::decode, tokens));
    return variants;
  };
  EXPECT_THAT(for_decode(KernelSet::packed),
              testing::ElementsAre(packed8, packed8, packed8, packed16, packed32, packed32));
  EXPECT_THAT(for_decode(KernelSet::simdgroup),
              testing::ElementsAre(scalar1, scalar2, matrix8, matrix16, matrix16, matrix16));
}

std::vector<std::string> kernels_of(ScriptedGpu& gpu, const CheckCase& work, Phase phase,
                                    uint32_t rows, const Autotuner& autotuner = {}) {
  Ledger ledger;
  const auto backend = make_gpu_backend(gpu, ledger, autotuner);
  const std::unique_ptr<OperatorCheck> check = work.make(*backend, rows);
  gpu.kernels.clear();
  gpu.grids.clear();
  check->run(phase, {rows}, rows);
  return gpu.kernels;
}

CheckCase mlx_matrix(uint32_t matrix_rows) {
  return {"", [=](Backend& backend, uint32_t rows) {
            return projection_check(backend, {TensorType::affine4}, matrix_rows, 128, rows);
          }};
}

TEST(UsualVariant, StepsAsideForABarredKernel) {
  ScriptedGpu before_m5(KernelSet::simdgroup);
  before_m5.bar("scalar1_affine4_b64", "other bytes");
  before_m5.bar("scalar2_affine4_b64", "other bytes");
  EXPECT_EQ(kernels_of(before_m5, mlx_matrix(32), Phase::decode, 1).back(), "matrix8_affine4_b64");

  ScriptedGpu m5(KernelSet::packed);
  m5.bar("packed8_affine4_b64", "no build");
  m5.bar("sort_activations_64", "no build");
  EXPECT_EQ(kernels_of(m5, mlx_matrix(32), Phase::decode, 1).back(), "tensor16_affine4_b64");
  m5.bar("tensor16_affine4_b64", "no build");
  EXPECT_THROW(kernels_of(m5, mlx_matrix(32), Phase::decode, 1), DeviceError);
}

TEST(Experts, TakeTheVariantThatWasTimedForTheTokensThatEachGets) {
  ScriptedGpu gpu(KernelSet::packed);
  const CheckCase mlx = expert_cases(SuiteSize::full)[0];  // 8 of 32
  const Autotuner staged_from_17_tokens = [](const MatmulShape& shape, const Stopwatch&) {
    KernelConfig config;
    if (shape.tiles > 16) config = configs_to_check(shape)[0];
    return config;
  };
  const auto prefill = [&](uint32_t rows) {
    return kernels_of(gpu, mlx, Phase::prefill, rows, staged_from_17_tokens);
  };
  EXPECT_THAT(prefill(32), Not(Contains("prefill_staged_affine4")));
  EXPECT_THAT(prefill(64), Contains("prefill_staged_affine4").Times(2));
  // The shared expert joins them.
  EXPECT_THAT(kernels_of(gpu, mlx, Phase::decode, 1), Contains(StartsWith("packed8")).Times(2));
}

TEST(Matmuls, AreCutIntoDispatchesWithinTheCapOfWork) {
  constexpr double kWhole = 2.0 * 64 * 4000 * 128;
  ScriptedGpu gpu(KernelSet::simdgroup, kWhole / 3.5);
  for (const Phase phase : {Phase::decode, Phase::prefill}) {
    kernels_of(gpu, mlx_matrix(4000), phase, 64);
    std::erase_if(gpu.grids, [](const Grid& grid) { return grid.work.flops == 0; });
    EXPECT_EQ(gpu.grids.size(), 4);
    double flops = 0;
    for (const Grid& grid : gpu.grids) {
      EXPECT_LE(grid.work.flops, gpu.facts().dispatch_flops);
      flops += grid.work.flops;
    }
    EXPECT_NEAR(flops, kWhole, 1);
  }
}

}  // namespace
}  // namespace tokspur
