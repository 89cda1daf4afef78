#include "runtime/autotune_cache.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "runtime/private_cache.h"

namespace tokspur {
namespace {

class AutotuneCacheOnDisk : public WithPrivateCache {
 protected:
  // The plan at a new start, on a GPU where one variant is twice as fast as the rest.
  std::string plan_where(Variant fast, const std::string& shape = "affine4 64x128") {
    return AutotuneCache("a route", facts_)
        .config_for({shape, true},
                    [&](Variant variant, TokenRange) { return variant == fast ? 1e-4 : 2e-4; })
        .text();
  }

  static constexpr const char* kPacked = "packed2 packed2 usual usual usual";
  static constexpr const char* kWide = "decode32 decode32 usual usual usual";
  DeviceFacts facts_{.name = "a GPU", .driver = "version 1"};
};

TEST_F(AutotuneCacheOnDisk, LastForEachShapeUntilTheDriverChanges) {
  EXPECT_EQ(plan_where(Variant::packed2), kPacked);
  EXPECT_EQ(plan_where(Variant::decode32, "affine4 32x128"), kWide);
  EXPECT_EQ(plan_where(Variant::decode32), kPacked);
  facts_.driver = "version 2";
  EXPECT_EQ(plan_where(Variant::decode32), kWide);
}

TEST_F(AutotuneCacheOnDisk, AreTimedAgainIfDamaged) {
  plan_where(Variant::packed2);
  for (const char* damaged : {"packed2 usual usual usual usual", "packed2 packed2 usu", "\xff"}) {
    std::ofstream(cache_.path() / "tokspur/variants/a-route", std::ios::app)
        << "no colon\naffine4 64x128: " << damaged << '\n';
    EXPECT_EQ(plan_where(Variant::decode32), kWide);
  }
}

TEST_F(AutotuneCacheOnDisk, AreNotKeptIfThereWasNoRoomToTimeThem) {
  AutotuneCache plans("a route", facts_);
  int tries = 0;
  const Stopwatch refused = [&](Variant, TokenRange) -> double {
    ++tries;
    throw MemoryError("full");
  };
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(plans.config_for({"affine4 64x128", true}, refused).text(), KernelConfig().text());
  EXPECT_EQ(tries, 1);
  EXPECT_EQ(plan_where(Variant::packed2), kPacked);
}

}  // namespace
}  // namespace tokspur
