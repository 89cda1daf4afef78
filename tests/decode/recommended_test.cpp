#include "decode/recommended.h"

#include <gtest/gtest.h>

#include <tuple>

namespace tokspur {
namespace {

auto recommended(const GenerationHints& hints, std::string_view family, ReplyMode mode) {
  const Sampling sampling = recommended_sampling(hints, family, mode);
  return std::tuple(sampling.temperature, sampling.top_p, sampling.top_k,
                    sampling.presence_penalty);
}

TEST(RecommendedSampling, FollowsTheFamilyAndTheThinkingSwitch) {
  EXPECT_EQ(recommended({}, "qwen3_5", {true, true}), std::tuple(1.0F, 0.95F, 20U, 0.0F));
  EXPECT_EQ(recommended({}, "qwen3_5", {true, false}), std::tuple(0.6F, 0.95F, 20U, 0.0F));
  EXPECT_EQ(recommended({}, "qwen3_5", {false, true}), std::tuple(0.7F, 0.8F, 20U, 1.5F));
  EXPECT_EQ(recommended({}, "llama", {}), std::tuple(0.7F, 0.9F, 0U, 0.0F));
}

TEST(RecommendedSampling, TheFilesWinAsAWhole) {
  EXPECT_EQ(recommended({.temperature = 0.25, .top_k = -1}, "qwen3_5", {}),
            std::tuple(0.25F, 1.0F, 0U, 0.0F));
}

}  // namespace
}  // namespace tokspur
