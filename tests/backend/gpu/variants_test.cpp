// Every variant of a matmul is right, and gives the bytes of the others that round alike.
#include "backend/gpu/variants.h"

#include <gmock/gmock.h>

#include "backend/check/moe_checks.h"
#include "backend/check/operator_checks.h"
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "support/same_bytes.h"

namespace tokspur {
namespace {

// In every range of the phase, for the shapes that have it.
Autotuner always(Variant variant, Phase phase) {
  return [=](const MatmulShape& shape, const Stopwatch&) {
    KernelConfig config;
    if (std::count(shape.offered.begin(), shape.offered.end(), variant) == 0) return config;
    for (size_t i = 0; i < kTokenRanges.size(); ++i) {
      if (kTokenRanges[i].phase == phase) config.variants[i] = variant;
    }
    return config;
  };
}

struct VariantsCase {
  CheckCase work;
  bool is_slab = true;
  double tolerance = kGpuTolerances.project;
  std::vector<uint32_t> counts = {1, 2, 7, 17};  // of rows; the most come last
};

void expect_right_variants(Device& device, const VariantsCase& spec, Phase phase) {
  const uint32_t most = spec.counts.back();
  Ledger ledger;
  const Outcome want =
      spec.work.make(*make_reference_backend(ledger), most)->run(phase, {most}, most);
  const MatmulShape shape{.offered = variants_in(device.facts(), spec.is_slab)};
  std::map<Rounding, std::vector<float>> by_rounding;
  std::map<Rounding, std::string> numerics;
  for (const Variant variant : offered_for(shape, phase)) {
    SCOPED_TRACE(spec.work.name + ", " + std::string(spec_of(variant).name));
    const auto backend = make_gpu_backend(device, ledger, always(variant, phase));
    const std::unique_ptr<OperatorCheck> check = spec.work.make(*backend, most);
    const Rounding rounding = spec_of(variant).rounding;
    if (!by_rounding.contains(rounding)) {
      by_rounding[rounding] = check->run(phase, {most}, most).output;
      numerics[rounding] = backend->numerics();
      EXPECT_LE(
          largest_deviation(by_rounding[rounding], want.output, check->addend(), check->width())
              .share,
          spec.tolerance);
    }
    // The disk cache is keyed by the numerics.
    for (const auto& [other, text] : numerics)
      EXPECT_EQ(backend->numerics() == text, other == rounding);
    const float* first = by_rounding[rounding].data();
    for (const uint32_t rows : spec.counts) {
      const std::vector<float> got = check->run(phase, {rows}, rows).output;
      EXPECT_TRUE(same_bytes(got, {first, first + got.size()}, check->width())) << rows;
    }
  }
}

CheckCase projection_of(TensorKind kind, uint32_t matrix_rows, uint32_t columns) {
  return {kind.name(), [=](Backend& backend, uint32_t rows) {
            return projection_check(backend, kind, matrix_rows, columns, rows);
          }};
}

void expect_right_variants(Device& device) {
  using enum TensorType;
  for (const Phase phase : {Phase::decode, Phase::prefill}) {
    expect_right_variants(device, {projection_of({affine4}, 83, 1280)}, phase);
    expect_right_variants(device, {.work = projection_of({q4_0}, 150, 128), .counts = {9, 35}},
                          phase);
    // The first case's experts are MLX's. One token's are not grouped, and those of two are.
    expect_right_variants(
        device, {expert_cases(SuiteSize::small)[0], true, kGpuTolerances.feed_forward, {1, 2, 21}},
        phase);
  }
  expect_right_variants(device, {projection_of({q4_k}, 19, 1280), false}, Phase::decode);
  for (const TensorKind kind : {TensorKind{q4_0}, {q4_1}, {affine4, 32}, {affine4, 128, f16}}) {
    expect_right_variants(device, {.work = projection_of(kind, 33, 640), .counts = {1, 17}},
                          Phase::decode);
  }
}

TEST(Variants, AgreeAtEveryRowCountOnTheEmulator) {
  expect_right_variants(*emulator::make_device(emulator::tensor_library()));
}

TEST(Variants, AgreeAtEveryRowCountInTheSimdgroupTier) {
  expect_right_variants(*emulator::make_device(emulator::simdgroup_library()));
}

TEST(Variants, AgreeAtEveryRowCountOnTheDevice) {
  std::unique_ptr<Device> device;
  try {
    device = open_gpu();
  } catch (const NoSuchGpu& error) {
    GTEST_SKIP() << error.what();
  }
  expect_right_variants(*device);
  if (!device->facts().is_hopper) return;
  // Its own kernels go round their rings of copies, and take several tiles of tokens.
  for (const TensorKind kind : distinct_tensor_kinds()) {
    const CheckCase work = projection_of(kind, 150, 5376);
    expect_right_variants(*device, {.work = work, .counts = {1, 7, 17}}, Phase::decode);
    expect_right_variants(
        *device, {.work = projection_of(kind, 150, 1280), .counts = {9, 129, 300}}, Phase::prefill);
  }
}

TEST(Variants, AreAllReachedByTheConfigsToCheck) {
  using enum KernelSet;
  for (const DeviceFacts& gpu : {DeviceFacts{.kernels = cuda},
                                 {.kernels = cuda, .is_hopper = true},
                                 {.kernels = simdgroup},
                                 {.kernels = tensor},
                                 {.kernels = packed}}) {
    for (const bool is_slab : {false, true}) {
      const MatmulShape shape{.kernels = gpu.kernels, .offered = variants_in(gpu, is_slab)};
      const std::vector<KernelConfig> configs = configs_to_check(shape);
      EXPECT_LE(configs.size(), kConfigsToCheck);
      for (const Phase phase : {Phase::decode, Phase::prefill}) {
        std::set<Variant> reached;
        for (const KernelConfig& config : configs) {
          EXPECT_TRUE(KernelConfig::parse(config.text(), shape)) << config.text();
          for (const uint32_t tokens : {1, 9, 17, 65})
            reached.insert(config.variant_for(shape, phase, tokens));
        }
        EXPECT_THAT(reached, testing::ElementsAreArray(offered_for(shape, phase)));
      }
    }
  }
}

}  // namespace
}  // namespace tokspur
