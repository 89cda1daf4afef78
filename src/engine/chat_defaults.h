// How the model is prompted and sampled where a request does not say.
#pragma once

#include <string>
#include <vector>

#include "engine/served_model.h"
#include "sampling/sampler.h"

namespace tokspur {

// For a reply that starts so. The seed is not set.
Sampling default_sampling(const ServedModel& model, ReplyStart start);

// Lines for the log and the status page that name the template, the tool format and the sampling
// defaults. None if the model cannot chat.
std::vector<std::string> describe_chat(const ServedModel& model);

}  // namespace tokspur
