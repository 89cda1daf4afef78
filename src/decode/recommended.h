// How to sample when a request does not say. Agents never do, so this decides their quality.
#pragma once

#include <string_view>

#include "decode/sampler.h"
#include "model/model_files.h"

namespace tokspur {

struct ReplyMode {
  bool thinking = false;
  bool has_efforts = false;  // its template takes a reasoning effort, as Qwen3.8's does
};

// What the model's files recommend or, if they are silent, its makers do for `family`.
Sampling recommended_sampling(const GenerationHints& hints, std::string_view family,
                              ReplyMode mode);

}  // namespace tokspur
