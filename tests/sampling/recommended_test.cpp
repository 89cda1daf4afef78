#include "sampling/recommended.h"

#include <gtest/gtest.h>

#include <tuple>

namespace tokspur {
namespace {

const SamplingPresets& presets_of(std::string_view model_type) {
  return find_architecture(model_type, FileFormat::safetensors).value().family.sampling;
}

auto recommended(const GenerationHints& hints, std::string_view family, ReplyMode mode) {
  const Sampling sampling = recommended_sampling(hints, presets_of(family), mode);
  return std::tuple(sampling.temperature, sampling.top_p, sampling.top_k,
                    sampling.presence_penalty);
}

TEST(RecommendedSampling, FollowsTheFamilyAndTheThinkingSwitch) {
  EXPECT_EQ(recommended({}, "qwen3_5", {true, true}), std::tuple(1.0F, 0.95F, 20U, 0.0F));
  EXPECT_EQ(recommended({}, "qwen3_5", {true, false}), std::tuple(0.6F, 0.95F, 20U, 0.0F));
  EXPECT_EQ(recommended({}, "qwen3_5", {false, true}), std::tuple(0.7F, 0.8F, 20U, 1.5F));
  EXPECT_EQ(recommended({}, "llama", {}), std::tuple(0.7F, 0.9F, 0U, 0.0F));
  EXPECT_EQ(recommended({}, "smollm3", {}), std::tuple(0.6F, 0.95F, 0U, 0.0F));
  EXPECT_EQ(recommended({}, "qwen3_next", {.xml_calls = true}), std::tuple(1.0F, 0.95F, 40U, 0.0F));
  EXPECT_EQ(recommended_sampling({}, presets_of("qwen3"), {.xml_calls = true}).repetition_penalty,
            1.05F);
}

TEST(RecommendedSampling, AStockPresetInTheFilesFollowsTheThinkingSwitchToo) {
  const GenerationHints stock[] = {
      {.temperature = 1.0, .top_p = 0.95, .top_k = 20},
      {.temperature = 0.6F, .top_p = 0.95F, .top_k = 20, .min_p = 0},  // as a GGUF file stores it
      {.temperature = 0.6, .top_p = 0.95},
      {.temperature = 0.7, .top_p = 0.8, .top_k = 20}};
  for (const GenerationHints& hints : stock) {
    for (const char* family : {"qwen3_5", "qwen3"}) {
      for (const ReplyMode mode : {ReplyMode{true, true}, {true, false}, {false, true}, {}}) {
        EXPECT_EQ(recommended(hints, family, mode), recommended({}, family, mode)) << family;
      }
    }
  }
  const GenerationHints thinking = {.temperature = 1.0, .top_p = 0.95, .presence_penalty = 0};
  EXPECT_EQ(recommended(thinking, "qwen3_5", {}), std::tuple(0.7F, 0.8F, 20U, 1.5F));
  EXPECT_EQ(recommended(thinking, "llama", {}), std::tuple(1.0F, 0.95F, 0U, 0.0F));
}

TEST(RecommendedSampling, ThePlainPresetInTheFilesTellsAModelThatIsNoCoder) {
  const GenerationHints plain = {.temperature = 0.7, .top_p = 0.8, .top_k = 20};
  const ReplyMode xml = {.xml_calls = true};
  EXPECT_EQ(recommended(plain, "qwen3_next", xml), std::tuple(0.7F, 0.8F, 20U, 0.0F));
  // Qwen3's coders have these very numbers in their files.
  EXPECT_EQ(recommended_sampling(plain, presets_of("qwen3"), xml).repetition_penalty, 1.05F);
}

TEST(RecommendedSampling, TheFilesWinAsAWhole) {
  EXPECT_EQ(recommended({.temperature = 0.25, .top_k = -1}, "qwen3_5", {}),
            std::tuple(0.25F, 1.0F, 0U, 0.0F));
}

}  // namespace
}  // namespace tokspur
