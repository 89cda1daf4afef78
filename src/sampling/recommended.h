// How to sample when a request does not say. Agents never do, so this decides their quality.
#pragma once

#include "model/config.h"
#include "model/families/family.h"
#include "sampling/sampler.h"

namespace tokspur {

struct ReplyMode {
  bool thinking = false;
  bool has_efforts = false;  // its template takes a reasoning effort, as Qwen3.8's does
  bool xml_calls = false;  // its calls are in the XML tool format, which tells Qwen3's coders apart
};

// The family's preset for the mode, unless the model's files recommend something of their own.
Sampling recommended_sampling(const GenerationHints& hints, const SamplingPresets& presets,
                              ReplyMode mode);

}  // namespace tokspur
