// The ways in which a model's RoPE frequencies are scaled for a longer context.
#pragma once

#include <optional>

#include "model/config.h"

namespace tokspur {

// Slows every frequency by `factor`.
void apply_linear_scaling(ModelConfig& config, double factor);

struct Llama3Scaling {
  double factor = 1;
  double original_context = 0;
  double low_turns = 0;
  double high_turns = 0;
};

// Slows the frequencies that turn only a few times within the original context.
void apply_llama3_scaling(ModelConfig& config, const Llama3Scaling& scaling);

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

// Also sets the attention factor, and lengthens the context to `factor` times the original.
// `theta` is the base from which the frequencies were made.
void apply_yarn_scaling(ModelConfig& config, double theta, const YarnScaling& scaling);

}  // namespace tokspur
