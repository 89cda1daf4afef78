// Keeps the fuzz targets working in ordinary builds: their seeds, and a few mutations of those.
#include <gtest/gtest.h>

#include "backend/check/random_tensors.h"
#include "fuzz/targets.h"

namespace tokspur {
namespace {

std::string mutated(std::string input, std::string_view other, Random& random) {
  const size_t at = random.below(input.size() + 1);
  const size_t length = random.below(8);
  switch (random.below(3)) {
    case 0:
      return input.replace(at, 1, 1, static_cast<char>(random.below(256)));
    case 1:
      return input.erase(at, length);
    default:
      return input.insert(at, other.substr(random.below(other.size() + 1), 4 * length));
  }
}

class FuzzReplay : public testing::TestWithParam<FuzzTarget> {};

TEST_P(FuzzReplay, SeedsAreAcceptedAndMutationsAreReadOrRefused) {
  const std::vector<std::string> seeds = GetParam().seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) EXPECT_TRUE(GetParam().run(seed)) << seed;
  Random random(1);
  const auto any_seed = [&] { return seeds[random.below(seeds.size())]; };
  for (int round = 0; round < 200; ++round) {
    const std::string other = any_seed();
    const std::string input = mutated(any_seed(), other, random);
    EXPECT_NO_THROW(GetParam().run(input)) << input;
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, FuzzReplay, testing::ValuesIn(fuzz_targets()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tokspur
