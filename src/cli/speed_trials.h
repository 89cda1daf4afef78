// Timed passes of a model over random tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/commands.h"
#include "cli/kernel_profile.h"
#include "model/model.h"

namespace tokspur {

enum class TrialKind : uint8_t { prefill, decode, verify, propose };

inline bool is_speculation(TrialKind kind) { return kind >= TrialKind::verify; }

struct Trial {
  TrialKind kind = TrialKind::prefill;
  uint32_t tokens = 0;
  uint32_t depth = 0;           // tokens that the sequence held before
  std::vector<double> seconds;  // for all the tokens, once for each repeat, ascending
  // The least that the model asks for all the tokens. A draft's work is not counted.
  double bytes = 0;
  double operations = 0;
  std::vector<KernelTime> kernels;  // of one more run, if it was profiled

  const char* name() const;
  double median_seconds() const;
};

// Throws RequestError if a trial would pass `context`. `profiled` is the model's GPU, or null.
std::vector<Trial> run_trials(Model& model, uint32_t context, const BenchOptions& options,
                              Device* profiled);

}  // namespace tokspur
