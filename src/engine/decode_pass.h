// One decode pass for several replies: reserve, propose, forward, sample, commit.
#pragma once

#include <span>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/generation.h"

namespace tokspur {

// Whatever is proposed and whoever shares the pass, each sampler sees the logits of plain decoding
// in their order, and each reply leaves the same tokens and checkpoints.
class DecodePass {
 public:
  // `logits` has room for one row. `interactive` says that the first reply's own speed matters
  // most.
  DecodePass(Model& model, PrefixCache& cache, std::span<float> logits,
             std::span<Generation* const> replies, bool interactive);

  // Gives each reply a token or more, or a failure. Throws MemoryError if there is no room even
  // for a plain step; no reply has changed then, but a sequence may have been emptied.
  PassLoad run();

 private:
  void reserve(Generation& reply, size_t rows);
  void propose();
  void forward();
  void stop_speculating();
  bool sequences_are_whole() const;
  void sample_and_commit(size_t index);
  SampledToken sample(Sampler& sampler, uint32_t row);
  void score(uint32_t first_row);

  Model& model_;
  PrefixCache& cache_;
  std::span<float> logits_;
  std::span<Generation* const> replies_;
  bool interactive_;
  PassLoad load_;

  // For each reply: its last token, and then its draft tokens.
  std::vector<std::vector<Token>> tokens_;
  uint32_t scored_together_ = kMaxDecodeRows;
  ForwardResult result_;
  uint32_t first_scored_ = 0;
  Rows scored_;
  TopLogits highest_;  // of those rows, if they are likely to be enough
};

}  // namespace tokspur
