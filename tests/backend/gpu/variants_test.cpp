// The operator suite meets each weight format in some product kernels. These tests show that all
// the others give the same bytes, and that no kernel of the tree goes without a run.
#include <gtest/gtest.h>

#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "base/error.h"
#include "support/operator_trials.h"
#include "support/random_tensors.h"
#include "support/same_bytes.h"

namespace tokspur {
namespace {

std::vector<float> projected(Backend& backend, const Projection& projection, const Buffer& x,
                             uint32_t tokens, Phase phase) {
  const uint32_t rows = projection.matrix->rows();
  const std::unique_ptr<Buffer> out = backend.allocate(sizeof(float) * tokens * rows, Use::scratch);
  backend.project(projection, {x.all().as<float>(), tokens, projection.matrix->columns()},
                  {out->all().as<float>(), tokens, rows}, phase);
  return downloaded(backend, out->all());
}

// A prefill of `many` tokens must take the wide kernel, and one of 19 the narrow.
void expect_variants_agree(Backend& backend, uint32_t rows, uint32_t columns, uint32_t many) {
  Random random(1);
  const std::unique_ptr<Buffer> x = uploaded(backend, random.normals(size_t{many} * columns, 1));
  for (const TensorKind kind : all_tensor_kinds()) {
    SCOPED_TRACE(kind.name());
    const Projection projection{random_norm(backend, random, columns),
                                random_matrix(backend, random, kind, rows, columns)};
    const auto expect_same = [&](Phase phase, uint32_t most,
                                 std::initializer_list<uint32_t> fewer) {
      const std::vector<float> all = projected(backend, projection, *x, most, phase);
      for (const uint32_t tokens : fewer) {
        const std::vector<float> some = projected(backend, projection, *x, tokens, phase);
        EXPECT_TRUE(same_bytes(some, std::span(all).first(some.size()), rows))
            << tokens << " tokens";
      }
    };
    expect_same(Phase::prefill, many, {19});
    expect_same(Phase::decode, 33, {1, 9});
    backend.embed(*projection.matrix, std::vector<Token>{1}, {x->all().as<float>(), 1, columns});
  }
}

void expect_every_kernel_to_run(const emulator::Library& library) {
  for (const auto& [name, kernel] : library) kernel.dispatches = 0;
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_gpu_backend(emulator::make_device(library), ledger);
  expect_variants_agree(*backend, 100, 256, 65);
  // Two rounds of the decode kernels' loop over steps, with weights in flight.
  expect_variants_agree(*backend, 8, 2304, 65);
  for (const auto& cases : {attention_cases(SuiteSize::small), delta_net_cases(SuiteSize::small)}) {
    for (const TrialCase& next : cases) {
      for (const Phase phase : {Phase::prefill, Phase::decode})
        next.make(*backend, 1)->run(phase, {1}, 1);
    }
  }
  for (const auto& [name, kernel] : library) EXPECT_GT(kernel.dispatches, 0U) << name;
}

TEST(Variants, AgreeAndAllRunInTheSimdgroupTier) {
  expect_every_kernel_to_run(emulator::simdgroup_library());
}

TEST(Variants, AgreeAndAllRunInTheTensorTier) {
  expect_every_kernel_to_run(emulator::tensor_library());
}

TEST(Variants, AgreeOnTheDevice) {
  Ledger ledger;
  std::unique_ptr<Backend> backend;
  try {
    backend = make_gpu_backend(open_gpu(), ledger);
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  expect_variants_agree(*backend, 2100, 5120, 1500);
}

}  // namespace
}  // namespace tokspur
