// Writes a reply, in rounds: propose, verify, commit.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/runner.h"
#include "speculation/proposer.h"

namespace tokspur {

struct ReplyBounds {
  size_t tokens = 0;  // the sink takes no more
  uint32_t rows = kMaxDecodeRows;
  std::optional<Token> call_open;  // the state is saved before it
};

// The sampler sees the logits of plain decoding in their order, and the context ends up with the
// same tokens and saved states, whatever is proposed. For one reply.
class ReplyLoop {
 public:
  // `context` has read the prompt. Without a proposer, each round is a plain step.
  ReplyLoop(Model& model, PrefixCache& context, Sampler& sampler, OutputStream& sink,
            Proposer* proposer, const ReplyBounds& bounds);

  // `logits` holds the row that follows the prompt, and is then used for others.
  std::vector<Token> run(std::span<float> logits);

 private:
  bool deliver(SampledToken sampled);
  bool verify_step();
  Proposal propose_and_read();
  void decode_plainly();
  void disable();
  void score(uint32_t first_row, uint32_t rows);
  SampledToken sample(uint32_t scored_row);

  Model& model_;
  PrefixCache& cache_;
  Sampler& sampler_;
  OutputStream& sink_;
  Proposer* proposer_;
  ReplyBounds bounds_;

  std::span<float> logits_;
  std::vector<Token> reply_;  // the context has read all but the last
  Rows scored_;
  TopLogits highest_;  // of those rows, if they are likely to be enough
};

}  // namespace tokspur
