// The sampling that Qwen's model cards advise for thinking, whatever the family.
#pragma once

#include "model/families/family.h"

namespace tokspur {

inline constexpr SamplingPreset kQwenThinking = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F};
inline constexpr SamplingPreset kQwenWithEfforts = {.temperature = 1, .top_k = 20, .top_p = 0.95F};

}  // namespace tokspur
