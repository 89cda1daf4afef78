#include "runtime/memory_plan.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"

namespace tokspur {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr uint64_t gib(double count) { return static_cast<uint64_t>(count * 0x1p30); }

constexpr MemoryNeeds kLargeModel = {
    .trained_context = 262144, .weights = gib(15), .working = gib(1), .kv_per_token = 65536};

TEST(MemoryBudget, LeavesAQuarterOfTheHostUnlessToldOtherwise) {
  EXPECT_THAT(memory_budget(gib(128), 0, nullptr),
              FieldsAre(false, gib(96), gib(96), gib(0.25), 0));
  EXPECT_THAT(memory_budget(gib(128), gib(2), nullptr),
              FieldsAre(false, gib(2), gib(2), gib(0.125), 0));
  EXPECT_EQ(memory_budget(gib(128), gib(500), nullptr).model_ceiling, gib(128));
}

TEST(MemoryBudget, StaysWithinWhatAUnifiedGpuMayUse) {
  DeviceFacts gpu = {.memory_bytes = gib(10)};
  gpu.shares_host_memory = true;
  EXPECT_THAT(memory_budget(gib(16), 0, &gpu), FieldsAre(false, gib(10), gib(10), gib(0.25), 0));
  EXPECT_EQ(memory_budget(gib(16), gib(8), &gpu).model_ceiling, gib(8));
}

TEST(MemoryBudget, LimitsOnlyTheGpuIfThatIsSeparate) {
  DeviceFacts gpu = {.memory_bytes = gib(32)};
  gpu.driver_bytes = gib(1);
  EXPECT_THAT(memory_budget(gib(16), 0, &gpu),
              FieldsAre(true, gib(31), gib(12), gib(0.25), gib(1.0625)));
  EXPECT_THAT(memory_budget(gib(16), gib(4), &gpu),
              FieldsAre(true, gib(4), gib(12), gib(0.25), gib(1.0625)));
}

TEST(PlanContext, TakesWhatFitsAndRefusesWithTheSums) {
  MemoryBudget budget = {.separate_gpu = true, .model_ceiling = gib(20)};
  EXPECT_EQ(plan_context(budget, kLargeModel, 0), 65536);
  EXPECT_EQ(plan_context(budget, kLargeModel, 1000), 1000);
  EXPECT_THAT([&] { plan_context(budget, kLargeModel, 131072); },
              ThrowsMessage<MemoryError>(HasSubstr("8.0 GiB for a context of 131072")));
  budget.model_ceiling = gib(96);
  EXPECT_EQ(plan_context(budget, kLargeModel, 0), 262144);
  budget.model_ceiling = gib(10);
  EXPECT_THROW(plan_context(budget, kLargeModel, 0), MemoryError);
}

TEST(PlanContext, RefusesAModelThatFitsOnlyOnceItIsLoaded) {
  MemoryNeeds needs = kLargeModel;
  needs.loading_peak = gib(23.5);
  needs.beside_loading = gib(1);
  EXPECT_THAT([&] { plan_context(memory_budget(gib(32), 0, nullptr), needs, 0); },
              ThrowsMessage<MemoryError>(HasSubstr("23.5 GiB of weights as they are repacked")));
}

TEST(PlanContext, TheDefaultIsTheLongestThatCanBeAskedForAndIsUnderTheCeiling) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const MemoryBudget budget = memory_budget(gib(32) + random() % gib(96), 0, nullptr);
    const MemoryNeeds needs = {.trained_context = 1 << 30,
                               .weights = random() % gib(16),
                               .working = random() % gib(2),
                               .kv_per_token = 1024 + random() % 262144,
                               .process = random() % gib(1)};
    const uint32_t context = plan_context(budget, needs, 0);
    EXPECT_LE(needs.weights + needs.working + needs.process + budget.request_room +
                  context * needs.kv_per_token,
              budget.model_ceiling);
    EXPECT_EQ(plan_context(budget, needs, context), context);
    EXPECT_THROW(plan_context(budget, needs, context + 1), MemoryError);
  }
}

}  // namespace
}  // namespace tokspur
