// RoPE frequencies, and the ways in which they are scaled for a longer context.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tokspur {

struct Rope {
  std::vector<float> inv_freq;  // [rotary_dim / 2] radians per position
  float scale = 1;              // YaRN's attention factor
};

Rope plain_rope(uint32_t rotary_dim, float theta);

// Slows every frequency by `factor`.
void apply_linear_scaling(Rope& rope, double factor);

struct Llama3Scaling {
  double factor = 1;
  double original_context = 0;
  double low_turns = 0;
  double high_turns = 0;
};

// Slows the frequencies that turn only a few times within the original context.
void apply_llama3_scaling(Rope& rope, const Llama3Scaling& scaling);

struct YarnScaling {
  double factor = 1;
  double original_context = 0;
  // A frequency stays if it turns beta_fast times within the original context, and is slowed by
  // the whole factor if it turns only beta_slow times.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;                    // whether those two limits fall on whole pairs
  std::optional<double> attention_factor;  // by default, yarn_attention_factor(factor)
};

double yarn_attention_factor(double factor, double mscale = 1);

// Also sets the attention factor, and lengthens `context` to `factor` times the original.
// `theta` is the base from which the frequencies were made.
void apply_yarn_scaling(Rope& rope, uint32_t& context, double theta, const YarnScaling& scaling);

}  // namespace tokspur
