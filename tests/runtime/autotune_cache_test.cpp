#include "runtime/autotune_cache.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "base/format.h"
#include "runtime/private_cache.h"

namespace tokspur {
namespace {

class AutotuneCacheOnDisk : public WithPrivateCache {
 protected:
  static MatmulShape shape_named(const std::string& name = "affine4 64x128") {
    return {name, 4, 1, KernelSet::packed, 40, variants_in({.kernels = KernelSet::packed}, true)};
  }

  // The config at a new start, on a GPU where one variant is twice as fast as the rest.
  std::string config_where(Variant fast, const MatmulShape& shape = shape_named()) {
    return AutotuneCache("a tier", facts_)
        .config_for(shape,
                    [&](Variant variant, Phase, uint32_t) { return variant == fast ? 1e-4 : 2e-4; })
        .text();
  }

  std::filesystem::path file() const { return cache_.path() / "tokspur/variants/a-tier"; }

  const std::string prefill_ = " usual usual usual usual usual";
  const std::string packed_ = "packed16 packed16 packed16 packed16 usual packed16" + prefill_;
  const std::string tensor_ = "tensor16 tensor16 tensor16 tensor16 tensor16 tensor16" + prefill_;
  DeviceFacts facts_{.name = "a GPU", .driver = "version 1"};
};

TEST_F(AutotuneCacheOnDisk, LastForEachShapeUntilTheDriverChanges) {
  EXPECT_EQ(config_where(Variant::packed16), packed_);
  EXPECT_EQ(config_where(Variant::tensor16, shape_named("affine4 32x128")), tensor_);
  EXPECT_EQ(config_where(Variant::tensor16), packed_);
  facts_.driver = "version 2";
  EXPECT_EQ(config_where(Variant::tensor16), tensor_);
}

TEST_F(AutotuneCacheOnDisk, AreTimedAgainIfDamaged) {
  config_where(Variant::packed16);
  for (const std::string& damaged : {"tensor16 usual usual usual usual usual" + prefill_,
                                     packed_.substr(0, packed_.size() - 2), std::string("\xff")}) {
    std::ofstream(file(), std::ios::app) << "no colon\naffine4 64x128: " << damaged << '\n';
    EXPECT_EQ(config_where(Variant::tensor16), tensor_);
  }
}

TEST_F(AutotuneCacheOnDisk, AreTimedAgainIfInTheFirstFormat) {
  std::filesystem::create_directories(file().parent_path());
  std::ofstream(file()) << formatted("tokspur variants 1; a GPU; version 1; kernels {}\n",
                                     kernel_hash())
                        << "affine4 64x128: packed2 packed4 usual usual usual\n";
  EXPECT_TRUE(AutotuneCache("a tier", facts_).kept().empty());
  EXPECT_EQ(config_where(Variant::tensor16), tensor_);
  EXPECT_EQ(config_where(Variant::packed16), tensor_);
}

TEST_F(AutotuneCacheOnDisk, AreTimedAgainIfTheyNameAVariantThatIsNoLongerOffered) {
  config_where(Variant::packed16);
  MatmulShape shape = shape_named();
  std::erase(shape.offered, Variant::packed16);
  EXPECT_EQ(config_where(Variant::tensor16, shape), tensor_);
}

TEST_F(AutotuneCacheOnDisk, AreNotKeptIfThereWasNoRoomToTimeThem) {
  AutotuneCache configs("a tier", facts_);
  int tries = 0;
  const Stopwatch refused = [&](Variant, Phase, uint32_t) -> double {
    ++tries;
    throw MemoryError("full");
  };
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(configs.config_for(shape_named(), refused).text(), KernelConfig().text());
  EXPECT_EQ(tries, 1);
  EXPECT_EQ(config_where(Variant::packed16), packed_);
}

}  // namespace
}  // namespace tokspur
