#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/settings.h"

namespace tokspur {
namespace {

// `kept` is 1 to leave the frequency as it is, and 0 to slow it by the whole factor.
void slow_frequency(float& frequency, double kept, double factor) {
  frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

}  // namespace

Rope plain_rope(uint32_t rotary_dim, float theta) {
  Rope rope;
  // In float32 at each step, as the models were trained.
  for (uint32_t i = 0; i < rotary_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(rotary_dim);
    rope.inv_freq.push_back(1 / std::pow(theta, exponent));
  }
  return rope;
}

void apply_linear_scaling(Rope& rope, double factor) {
  for (float& frequency : rope.inv_freq) slow_frequency(frequency, 0, factor);
}

void apply_llama3_scaling(Rope& rope, const Llama3Scaling& scaling) {
  const double low = scaling.low_turns;
  const double high = scaling.high_turns;
  for (float& frequency : rope.inv_freq) {
    const double turns = scaling.original_context * frequency / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    slow_frequency(frequency, kept, scaling.factor);
  }
}

double yarn_attention_factor(double factor, double mscale) {
  return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
}

void apply_yarn_scaling(Rope& rope, uint32_t& context, double theta, const YarnScaling& scaling) {
  const double dims = 2.0 * static_cast<double>(rope.inv_freq.size());
  const auto pair_that_turns = [&](double turns) {
    return dims * std::log(scaling.original_context / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(theta));
  };
  const double fast = pair_that_turns(scaling.beta_fast);
  const double slow = pair_that_turns(scaling.beta_slow);
  const double first = std::max(0.0, scaling.truncate ? std::floor(fast) : fast);
  // The bound is in dimensions and not in pairs, as in YaRN's own code.
  const double last = std::min(dims - 1, scaling.truncate ? std::ceil(slow) : slow);
  const double ramp = last == first ? 0.001 : last - first;
  for (size_t j = 0; j < rope.inv_freq.size(); ++j) {
    const double slowed = std::clamp((static_cast<double>(j) - first) / ramp, 0.0, 1.0);
    slow_frequency(rope.inv_freq[j], 1 - slowed, scaling.factor);
  }
  rope.scale =
      static_cast<float>(scaling.attention_factor.value_or(yarn_attention_factor(scaling.factor)));
  // Model cards have users add the scaling to a configuration and leave its length as it was.
  context = static_cast<uint32_t>(
      std::clamp<double>(scaling.factor * scaling.original_context, context, kMaxContext));
}

}  // namespace tokspur
